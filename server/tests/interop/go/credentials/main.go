// Logs in with a credentials file, and prints who the server takes it for.
package main

import (
	"fmt"
	"log"
	"os"
	"time"

	"github.com/nats-io/nats.go"
)

const patience = 30 * time.Second

func main() {
	client, err := nats.Connect(os.Args[1], nats.UserCredentials(os.Args[2]), nats.Timeout(patience))
	if err != nil {
		log.Panic(err)
	}
	reply, err := client.Request("$SYS.REQ.USER.INFO", nil, patience)
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(string(reply.Data))
}
