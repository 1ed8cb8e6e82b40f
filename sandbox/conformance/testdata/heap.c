// Checks blocks while threads replace them. mimalloc purges freed pages, and skips clearing those it takes for zeros.
#include <mimalloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 2, SLOTS = 96 };

static struct block { uint64_t *words, count, seed; } blocks[THREADS][SLOTS];
static uint64_t seed;

static uint64_t next(uint64_t *state) {
	*state = *state * 6364136223846793005u + 1442695040888963407u;
	return *state >> 24;
}

static void fail(const char *why) {
	fprintf(stderr, "%s\n", why);
	exit(1);
}

static void *churn(void *arg) {
	struct block *own = arg;
	uint64_t state = seed + (own - blocks[0]);
	for (int round = 0; round < 3; round++) {
		for (struct block *b = own; b < own + SLOTS; b++) {
			if (next(&state) % 3 == 0) {
				mi_free(b->words);
				b->words = NULL;
			}
		}
		mi_collect(true);
		for (struct block *b = own; b < own + SLOTS; b++) {
			if (b->words) continue;
			b->count = 10u << next(&state) % 16;
			b->seed = next(&state) | 1;
			b->words = mi_calloc(b->count, sizeof *b->words);
			if (!b->words) fail("out of memory");
			for (uint64_t i = 0; i < b->count; i++) {
				if (b->words[i]) fail("fresh memory is not zero");
				b->words[i] = b->seed * (i + 1);
			}
		}
	}
	return NULL;
}

static void put(const char *value) {
	for (; *value; value++) seed = seed * 31 + *value;
	pthread_t other;
	if (pthread_create(&other, NULL, churn, blocks[1])) fail("no thread");
	churn(blocks[0]);
	pthread_join(other, NULL);
}

static void verify(void) {
	for (int t = 0; t < THREADS; t++)
		for (struct block *b = blocks[t]; b < blocks[t] + SLOTS; b++)
			for (uint64_t i = 0; i < b->count; i++)
				if (b->words[i] != b->seed * (i + 1)) fail("a block has changed");
}

int main(void) {
	setlinebuf(stdout);
	char *value = mi_strdup("start\n"), line[128];
	put(value);
	puts("ready");
	while (fgets(line, sizeof line, stdin)) {
		verify();
		put(line);
		verify();
		printf("was %s", value);
		mi_free(value);
		value = mi_strdup(line);
	}
}
