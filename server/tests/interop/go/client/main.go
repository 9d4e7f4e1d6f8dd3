// The client program for nats.go. See ../../clients/mod.rs for what it must print.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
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

func connect(url, password string) (*nats.Conn, error) {
	return nats.Connect(url, nats.UserInfo("app", password), nats.RootCAs(os.Args[3]),
		nats.Timeout(patience), nats.ReconnectWait(50*time.Millisecond),
		nats.LameDuckModeHandler(func(*nats.Conn) { fmt.Println("lame duck") }))
}

func echo(request *nats.Msg) {
	check(request.Respond(request.Data))
}

func main() {
	if _, err := connect(os.Args[1], "wrong"); errors.Is(err, nats.ErrAuthorization) {
		fmt.Println("wrong password: refused")
	}
	near := must(connect(os.Args[1], "secret"))
	tryFeatures(near, must(connect(os.Args[2], "secret")))

	closed := make(chan struct{})
	near.SetClosedHandler(func(*nats.Conn) { close(closed) })
	near.SetReconnectHandler(func(*nats.Conn) { fmt.Println("reconnected:", near.ConnectedServerName()) })
	must(near.Subscribe("echo", echo))
	fmt.Println("ready")
	<-closed
}

func tryFeatures(near, far *nats.Conn) {
	greetings := must(far.SubscribeSync("greet.*"))
	members := []*nats.Subscription{
		must(far.QueueSubscribeSync("jobs", "workers")),
		must(far.QueueSubscribeSync("jobs", "workers")),
	}
	var handled atomic.Int32
	draining := make(chan struct{})
	must(far.Subscribe("backlog", func(*nats.Msg) { <-draining; handled.Add(1) }))
	service := must(micro.AddService(far, micro.Config{Name: "calc", Version: "1.0.0"}))
	check(service.AddEndpoint("double", micro.HandlerFunc(func(request micro.Request) {
		check(request.Respond([]byte(strconv.Itoa(2 * must(strconv.Atoi(string(request.Data())))))))
	})))
	must(far.Subscribe("far", echo))
	// Once the last subscription is known across the route, all are.
	answer, err := near.Request("far", []byte("ping"), patience)
	for errors.Is(err, nats.ErrNoResponders) {
		time.Sleep(10 * time.Millisecond)
		answer, err = near.Request("far", []byte("ping"), patience)
	}
	check(err)

	header := nats.Header{"Tag": {"one", "two"}}
	check(near.PublishMsg(&nats.Msg{Subject: "greet.world", Header: header, Data: []byte("hello")}))
	message := must(greetings.NextMsg(patience))
	fmt.Println("message:", message.Subject, string(message.Data))
	fmt.Println("headers:", strings.Join(message.Header.Values("Tag"), ","))

	fmt.Println("request:", string(answer.Data))
	if _, err := near.Request("nobody", nil, patience); errors.Is(err, nats.ErrNoResponders) {
		fmt.Println("request to nobody: no responders")
	}

	for range 100 {
		check(near.Publish("jobs", nil))
		check(near.Publish("backlog", nil))
	}
	// The answer proves that all of them have reached the far client.
	must(near.Request("far", nil, patience))
	total, busy := 0, 0
	for _, member := range members {
		share, _, err := member.Pending()
		check(err)
		check(member.Unsubscribe())
		total += share
		busy += min(share, 1)
	}
	fmt.Printf("queue group: %d messages, %d busy members\n", total, busy)

	var found micro.Ping
	check(json.Unmarshal(must(near.Request("$SRV.PING", nil, patience)).Data, &found))
	doubled := must(near.Request("double", []byte("21"), patience))
	fmt.Println("service:", found.Name, "answers", string(doubled.Data))

	closed := far.StatusChanged(nats.CLOSED)
	check(far.Drain())
	close(draining)
	<-closed
	fmt.Println("drain:", handled.Load(), "messages")
}
