// The JetStream program for nats.go. See ../../jetstream/mod.rs for what it must print.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const patience = 30 * time.Second

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func errorCode[T any](_ T, err error) any {
	if refusal, isRefusal := errors.AsType[*jetstream.APIError](err); isRefusal {
		return refusal.ErrorCode
	}
	return err
}

func main() {
	ctx := context.Background()
	client := must(nats.Connect(os.Args[1], nats.Timeout(patience),
		nats.ReconnectWait(50*time.Millisecond), nats.MaxReconnects(-1)))
	js := must(jetstream.New(client, jetstream.WithDefaultTimeout(patience)))

	worker := tryConsumers(ctx, tryStreams(ctx, js))
	bucket := tryBucket(ctx, js)
	tryObjects(ctx, js)

	for entry := range must(bucket.Watch(ctx, "b")).Updates() {
		// A nil entry marks the end of the values that were there at the start.
		if entry == nil {
			continue
		}
		fmt.Println("watch: b is", string(entry.Value()))
		if string(entry.Value()) == "3" {
			break
		}
	}
	next := must(must(worker.Next()).Metadata())
	fmt.Printf("worker resumes: sequence %d, delivery %d\n", next.Sequence.Stream, next.NumDelivered)
}

func tryStreams(ctx context.Context, js jetstream.JetStream) jetstream.Stream {
	config := jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}
	must(js.CreateStream(ctx, config))
	config.MaxMsgs = 1000
	stream := must(js.UpdateStream(ctx, config))
	var names []string
	for name := range js.StreamNames(ctx).Name() {
		names = append(names, name)
	}
	fmt.Printf("streams: %s, limited to %d\n", strings.Join(names, ","), stream.CachedInfo().Config.MaxMsgs)
	fmt.Println("missing stream:", errorCode(js.Stream(ctx, "NONE")))

	for n := 1; n <= 100; n++ {
		text := strconv.Itoa(n)
		must(js.PublishAsync(fmt.Sprint("orders.", n%10), []byte(text), jetstream.WithMsgID(text)))
	}
	<-js.PublishAsyncComplete()
	again := must(js.Publish(ctx, "orders.7", []byte("7"), jetstream.WithMsgID("7")))
	fmt.Printf("published again: sequence %d, duplicate %t\n", again.Sequence, again.Duplicate)
	fmt.Println("wrong expectation:", errorCode(js.Publish(ctx, "orders.1", nil, jetstream.WithExpectLastSequence(99))))

	fmt.Println("last on orders.3:", string(must(stream.GetLastMsgForSubject(ctx, "orders.3")).Data))
	check(stream.Purge(ctx, jetstream.WithPurgeSubject("orders.0")))
	fmt.Println("purged:", 100-must(stream.Info(ctx)).State.Msgs)
	return stream
}

func tryConsumers(ctx context.Context, stream jetstream.Stream) jetstream.Consumer {
	worker := must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "worker"}))
	for message := range must(worker.Fetch(90)).Messages() {
		if must(message.Metadata()).Sequence.Stream == 5 {
			check(message.Nak())
		} else {
			check(message.DoubleAck(ctx))
		}
	}
	retried := must(worker.Next())
	check(retried.DoubleAck(ctx))
	fmt.Printf("redelivered: %s, delivery %d\n", retried.Data(), must(retried.Metadata()).NumDelivered)
	info := must(worker.Info(ctx))
	fmt.Printf("worker: %d deliveries, %d open\n", info.Delivered.Consumer, info.NumAckPending)

	config := jetstream.OrderedConsumerConfig{FilterSubjects: []string{"orders.2"}}
	ordered := must(must(stream.OrderedConsumer(ctx, config)).Messages())
	defer ordered.Stop()
	var seen []string
	for pending := uint64(1); pending > 0; {
		message := must(ordered.Next())
		seen, pending = append(seen, string(message.Data())), must(message.Metadata()).NumPending
	}
	fmt.Println("ordered:", strings.Join(seen, ","))
	return worker
}

func tryBucket(ctx context.Context, js jetstream.JetStream) jetstream.KeyValue {
	bucket := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "config", History: 5}))
	must(bucket.PutString(ctx, "a", "1"))
	revision := must(bucket.Update(ctx, "a", []byte("2"), 1))
	fmt.Printf("key: revision %d is %s\n", revision, must(bucket.Get(ctx, "a")).Value())
	if _, err := bucket.Create(ctx, "a", []byte("3")); errors.Is(err, jetstream.ErrKeyExists) {
		fmt.Println("existing key: refused")
	}
	check(bucket.Delete(ctx, "a"))
	fmt.Println("history:", len(must(bucket.History(ctx, "a"))), "entries")
	must(bucket.PutString(ctx, "b", "1"))
	fmt.Println("keys:", strings.Join(must(bucket.Keys(ctx)), ","))
	return bucket
}

func tryObjects(ctx context.Context, js jetstream.JetStream) {
	store := must(js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "files"}))
	content := make([]byte, 3_000_000)
	for index := range content {
		content[index] = byte(index % 251)
	}
	must(store.PutBytes(ctx, "blob", content))
	received := must(store.GetBytes(ctx, "blob"))
	fmt.Printf("object: %d bytes, intact %t\n", len(received), bytes.Equal(received, content))
	var names []string
	for _, info := range must(store.List(ctx)) {
		names = append(names, info.Name)
	}
	fmt.Println("objects:", strings.Join(names, ","))
	check(store.Delete(ctx, "blob"))
	fmt.Println("after deleting it:", must(js.Stream(ctx, "OBJ_files")).CachedInfo().State.Msgs, "message")
}
