// A loopback proxy that adds a fixed time to each round trip, half in each direction. It shares the cores with what is
// measured, so it runs on one thread and never spins.
package main

import (
	"bytes"
	"flag"
	"log"
	"net"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

var (
	listen    = flag.String("listen", "", "the address to serve")
	target    = flag.String("target", "", "the address to pass connections on to")
	roundTrip = flag.Duration("round-trip", 0, "the time to add")

	// One delay applies to all, so the alarms come due in the order in which they were set.
	alarms = make(chan alarm, 1<<16)
)

type alarm struct {
	at   time.Time
	rung chan struct{}
}

type chunk struct {
	alarm
	data []byte
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// ring waits on a timerfd, since Go's own timers can be a millisecond late.
func ring() {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK)
	check(err)
	timer, expirations := os.NewFile(uintptr(fd), "timer"), make([]byte, 8)
	for next := range alarms {
		if wait := time.Until(next.at); wait > 0 {
			check(unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(wait))}, nil))
			_, err := timer.Read(expirations)
			check(err)
		}
		close(next.rung)
	}
}

// forward passes on one direction, and closes `to` at its end.
func forward(from, to net.Conn) {
	chunks := make(chan chunk, 256)
	defer close(chunks)
	go func() {
		defer to.Close()
		for next := range chunks {
			<-next.rung
			// After a failed write, the other direction's read fails too and ends the connection.
			_, _ = to.Write(next.data)
		}
	}()
	for buffer := make([]byte, 32<<10); ; {
		length, err := from.Read(buffer)
		if err != nil {
			return
		}
		due := alarm{time.Now().Add(*roundTrip / 2), make(chan struct{})}
		alarms <- due
		chunks <- chunk{due, bytes.Clone(buffer[:length])}
	}
}

func serve(client net.Conn) {
	server, err := net.Dial("tcp", *target)
	if err != nil {
		log.Print(err)
		client.Close()
		return
	}
	go forward(client, server)
	forward(server, client)
}

func main() {
	flag.Parse()
	runtime.GOMAXPROCS(1)
	listener, err := net.Listen("tcp", *listen)
	check(err)
	log.Print("listening")
	go ring()
	for {
		client, err := listener.Accept()
		check(err)
		go serve(client)
	}
}
