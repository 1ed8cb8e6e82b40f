// Checks blocks while replacing them. Go does not clear memory that it gave back to the kernel.
package main

import (
	"bufio"
	"bytes"
	"fmt"
	"hash/crc32"
	"log"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"sync"
)

type block struct {
	data     []byte
	checksum uint32
}

var blocks [4][48]block

func churn(value string) {
	for round := range 3 {
		for i := range blocks {
			for slot := round; slot < len(blocks[i]); slot += 4 {
				blocks[i][(slot+len(value))%len(blocks[i])] = block{}
			}
		}
		debug.FreeOSMemory()
		var workers sync.WaitGroup
		for i := range blocks {
			workers.Go(func() { refill(blocks[i][:], fmt.Sprint(i, round, value)) })
		}
		workers.Wait()
	}
}

func refill(blocks []block, seed string) {
	var key [32]byte
	copy(key[:], seed)
	random := rand.NewChaCha8(key)
	for slot := range blocks {
		if blocks[slot].data != nil {
			continue
		}
		data := make([]byte, 100<<(random.Uint64()%15))
		if bytes.Count(data, []byte{0}) != len(data) {
			log.Fatal("fresh memory is not zero")
		}
		random.Read(data)
		blocks[slot] = block{data, crc32.ChecksumIEEE(data)}
	}
}

func verify() {
	for i := range blocks {
		for slot, b := range blocks[i] {
			if crc32.ChecksumIEEE(b.data) != b.checksum {
				log.Fatalf("block %d of %d has changed", slot, i)
			}
		}
	}
}

func main() {
	if err := os.WriteFile("started", fmt.Appendf(nil, "%v %s", os.Args[1:], os.Getenv("FROM")), 0o644); err != nil {
		log.Fatal(err)
	}
	value := "start"
	churn(value)
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); value = lines.Text() {
		verify()
		churn(lines.Text())
		verify()
		fmt.Println("was", value)
	}
}
