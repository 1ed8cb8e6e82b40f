// Command allocate keeps a large heap alive while it allocates and frees as fast as it can. For each line of input it
// does a fixed amount of that, and prints how long it took.
package main

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"time"
)

const (
	liveObjects   = 1 << 15
	largestObject = 8 << 10
	rounds        = 6
	perRound      = 500_000
)

func main() {
	chance := rand.New(rand.NewPCG(1, 2))
	live := make([][]byte, liveObjects)
	churn := func() {
		for range perRound {
			object := make([]byte, 1+chance.IntN(largestObject))
			object[len(object)-1] = 1
			live[chance.IntN(liveObjects)] = object
		}
	}
	churn()
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		began := time.Now()
		for range rounds {
			churn()
			debug.FreeOSMemory() // the calls that the engine has to supervise
		}
		fmt.Printf("work_ms=%.3f\n", time.Since(began).Seconds()*1000)
	}
}
