// The benchmark's load generator and observer. It reads and writes etcd directly wherever it can, so that the
// API server works for the controller under test alone. Each command prints its result as JSON.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"flag"
	"log"
	"os"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/util/flowcontrol"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"longshore.dev/bench/widget"
)

var (
	etcdURL      = flag.String("etcd", "", "etcd's client URL")
	templateFile = flag.String("template", "", "the file that capture writes and the other commands read")
	from         = flag.Int("from", 0, "the number of the first object")
	count        = flag.Int("count", 0, "how many objects or probes; 0 probes until a line comes on standard input")
	namespaces   = flag.Int("namespaces", 10, "widget N is in namespace N modulo this")
	stride       = flag.Int("stride", 1, "probe: change widgets only in the namespaces whose number this divides")
	spread       = flag.Int("spread", 0, "probe: how many of those namespaces take turns; 0 for all")
	untilServed  = flag.Bool("until-served", false, "probe: begin at a line on standard input, and end once a change is served")
	rate         = flag.Int("rate", 0, "most requests a second to the API server, with a burst of twice that; 0 for no limit")
	direct       = flag.String("direct", "", "converge: send the controller's writes too, by apply or create")
	concurrency  = flag.Int("concurrency", 16, "converge: direct writers")
	among        = flag.Int("among", 1, "probe, relabel: how many objects take turns")
	interval     = flag.Duration("interval", 0, "probe, relabel: time between changes")
	teams        = flag.Int("teams", 1, "relabel: how many values the label has")
	shift        = flag.Int("shift", 1, "relabel: namespace N moves to team N + shift")

	ctx   = context.Background()
	store *etcd.Client
	api   client.Client

	// stopped ends the making of changes. Those already made are still waited for.
	stopped, stop = context.WithCancel(ctx)
	// begun ends the wait of -until-served.
	begun, begin = context.WithCancel(ctx)
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// now is the wall clock in milliseconds, which the caller can compare with its own.
func now() float64 {
	return float64(time.Now().UnixMicro()) / 1000
}

// watch returns once etcd reports every later write under the prefix.
func watch(until context.Context, prefix string) etcd.WatchChan {
	changes := store.Watch(until, prefix, etcd.WithPrefix(), etcd.WithFilterDelete(), etcd.WithCreatedNotify())
	created := <-changes
	check(created.Err())
	return changes
}

func connect() {
	store = must(etcd.New(etcd.Config{Endpoints: []string{*etcdURL}}))
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(widget.Kind, meta.RESTScopeNamespace)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("ConfigMap"), meta.RESTScopeNamespace)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Namespace"), meta.RESTScopeRoot)
	config := ctrl.GetConfigOrDie()
	config.QPS = -1
	if *rate > 0 {
		config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(float32(*rate), 2**rate)
	}
	api = must(client.New(config, client.Options{Scheme: widget.Scheme(), Mapper: mapper}))
	// Keeps the TLS handshake out of the first measurement.
	check(api.Get(ctx, client.ObjectKey{Name: "default"}, &corev1.Namespace{}))
}

// followCaller obeys a line on standard input, and exits at its end, so that the driver never outlives its caller.
func followCaller() {
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		if *untilServed {
			begin()
		} else {
			stop()
		}
	}
	log.Fatal("standard input has ended")
}

func main() {
	flag.Parse()
	go followCaller()
	ctrl.SetLogger(zap.New())
	commands := map[string]func() any{
		"capture": capture, "seed": seed, "clear": clearAll, "converge": converge, "probe": probe, "relabel": relabel,
	}
	command := commands[flag.Arg(0)]
	if command == nil {
		log.Fatalf("unknown command %q", flag.Arg(0))
	}
	connect()
	check(json.NewEncoder(os.Stdout).Encode(command()))
}
