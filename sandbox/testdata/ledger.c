// Threads move amounts between the pages of a heap, a shared mapping of a file and that file's second page, as fast as
// they can. The total stays zero, so a snapshot that is not of one instant shows. Each line on standard input is
// answered with a verdict.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, THREADS = 4, UNINHERITED_PAGES = 64 };

static pthread_rwlock_t auditing = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static char *heap, *mapped;
static long pages, moves;
static int file;
static volatile sig_atomic_t signals;

static void on_signal(int signal) { signals += signal > 0; }

static int64_t *account(char *base, long page, long thread) { return (int64_t *)(base + page * PAGE) + thread; }

static int64_t written(long thread) {
    int64_t value = 0;
    if (pread(file, &value, 8, PAGE + 8 * thread) != 8) abort();
    return value;
}

static void *work(void *argument) {
    long thread = (long)argument;
    for (unsigned seed = thread;;) {
        pthread_rwlock_rdlock(&auditing);
        for (int i = 0; i < 256; i++) {
            int amount = rand_r(&seed);
            *account(heap, rand_r(&seed) % pages, thread) += amount;
            *account(heap, rand_r(&seed) % pages, thread) -= amount;
        }
        *account(heap, rand_r(&seed) % pages, thread) -= 3;
        *account(mapped, 0, thread) += 1;
        int64_t value = written(thread) + 2;
        if (pwrite(file, &value, 8, PAGE + 8 * thread) != 8) abort();
        __atomic_add_fetch(&moves, 1, __ATOMIC_RELAXED);
        pthread_rwlock_unlock(&auditing);
    }
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    pages = atol(argv[1]);
    signal(SIGCHLD, on_signal);
    file = open("/accounts", O_RDWR | O_CREAT, 0644);
    if (ftruncate(file, 2 * PAGE)) return 1;
    mapped = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    heap = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    madvise(heap, UNINHERITED_PAGES * PAGE, MADV_DONTFORK);
    madvise(heap + UNINHERITED_PAGES * PAGE, UNINHERITED_PAGES * PAGE, MADV_WIPEONFORK);
    for (long i = 0; i < THREADS; i++) pthread_create(&(pthread_t){0}, NULL, work, (void *)i);
    for (int c; (c = getchar()) != EOF;) {
        for (long before = moves; __atomic_load_n(&moves, __ATOMIC_RELAXED) < before + 8;) usleep(100);
        pthread_rwlock_wrlock(&auditing);
        int64_t total = 0;
        for (long thread = 0; thread < THREADS; thread++) {
            total += *account(mapped, 0, thread) + written(thread);
            for (long page = 0; page < pages; page++) total += *account(heap, page, thread);
        }
        pthread_rwlock_unlock(&auditing);
        printf("total %ld, signals %d, children %d\n", (long)total, signals, waitpid(-1, NULL, WNOHANG | __WALL) >= 0);
        fflush(stdout);
    }
    return 0;
}
