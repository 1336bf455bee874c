/* A job's tasks are cut into chunks, and each thread is dealt a run of them, so that it meets the
 * same part of a tensor in one layer after another. A thread that runs out takes chunks from the
 * others. The caller waits for chunks, never for threads: a slow core or a worker that is still
 * asleep delays nothing that it has not started. */
#include "pool.h"

#include "processor.h"

enum {
    MOST_THREADS = 64,
    /* Phones have about four fast cores, and the slow ones add little. */
    MOST_CHOSEN_THREADS = 4,
    CHUNKS_PER_THREAD = 8,
    SPINS_PER_YIELD = 256,
    /* A few hundred microseconds: longer than the gap between two layers. */
    SPINS_BEFORE_SLEEP = 128 * SPINS_PER_YIELD,
};

typedef struct {
    /* The chunks left: the first in the low 16 bits, the end in the high 16. */
    _Alignas(MLX_CACHE_LINE) mlx_u32 chunks;
    mlx_pool *pool;
    void *scratch;
    mlx_thread thread;
} worker;

struct mlx_pool {
    /* The job. Only a thread that holds one of its chunks may read it. */
    mlx_kernel *kernel;
    void *const *pointers;
    int tasks, chunk_count;

    int size;    /* The entries in `workers`; the first is the caller. */
    int started; /* Those of them that have a thread. */
    mlx_cores cores;
    mlx_mutex mutex;
    mlx_condition wake;

    _Alignas(MLX_CACHE_LINE) mlx_u32 unfinished;
    mlx_u32 status;
    _Alignas(MLX_CACHE_LINE) mlx_u32 generation;
    mlx_u32 sleepers, stopping;

    worker workers[];
};

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define ADD(place, value) __atomic_fetch_add(&(place), (mlx_u32)(value), __ATOMIC_SEQ_CST)

static void relax(unsigned spins) {
    if (spins % SPINS_PER_YIELD == 0) {
        sched_yield();
        return;
    }
#if defined(__x86_64__)
    __asm__ volatile("pause");
#else
    __asm__ volatile("yield");
#endif
}

/* Returns a chunk, or -1. The owner takes from the front and the others from the back. */
static int claim(worker *from, int is_owner) {
    mlx_u32 seen = LOAD(from->chunks);
    while ((seen & 0xffff) < (seen >> 16)) {
        mlx_u32 left = is_owner ? seen + 1 : seen - 0x10000;
        if (__atomic_compare_exchange_n(&from->chunks, &seen, left, 1, __ATOMIC_ACQUIRE,
                                        __ATOMIC_RELAXED))
            return (int)(is_owner ? seen & 0xffff : left >> 16);
    }
    return -1;
}

/* Where part `index` starts when `total` is cut into `parts`, without 64-bit arithmetic. */
static int boundary(int total, int parts, int index) {
    return total / parts * index + total % parts * index / parts;
}

static void work(worker *self) {
    mlx_pool *pool = self->pool;
    worker *from = self;
    do {
        int finished = 0;
        for (int chunk; (chunk = claim(from, from == self)) >= 0; finished++) {
            int first = boundary(pool->tasks, pool->chunk_count, chunk);
            int end = boundary(pool->tasks, pool->chunk_count, chunk + 1);
            if (pool->kernel(pool->pointers, self->scratch, first, end)) STORE(pool->status, 1);
        }
        if (finished) ADD(pool->unfinished, -finished);
        if (++from == pool->workers + pool->size) from = pool->workers;
    } while (from != self);
}

static void wait_for_change(mlx_pool *pool, mlx_u32 generation) {
    for (unsigned spins = 1; spins < SPINS_BEFORE_SLEEP; spins++) {
        if (LOAD(pool->generation) != generation) return;
        relax(spins);
    }
    pthread_mutex_lock(&pool->mutex);
    ADD(pool->sleepers, 1);
    while (LOAD(pool->generation) == generation) pthread_cond_wait(&pool->wake, &pool->mutex);
    ADD(pool->sleepers, -1);
    pthread_mutex_unlock(&pool->mutex);
}

static void announce(mlx_pool *pool) {
    ADD(pool->generation, 1);
    if (LOAD(pool->sleepers) == 0) return;
    pthread_mutex_lock(&pool->mutex);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->mutex);
}

static void *serve(void *data) {
    worker *self = data;
    const mlx_cores *cores = &self->pool->cores;
    /* If the system refuses, the thread runs wherever its creator may. */
    if (cores->leaves_some_out) sched_setaffinity(0, sizeof cores->mask, cores->mask);
    for (;;) {
        mlx_u32 generation = LOAD(self->pool->generation);
        if (LOAD(self->pool->stopping)) return MLX_NULL;
        work(self);
        wait_for_change(self->pool, generation);
    }
}

mlx_pool *mlx_pool_open(int threads, mlx_size scratch_bytes) {
    mlx_cores cores = {0};
    if (threads < 1) {
        mlx_choose_cores(&cores);
        threads = cores.count < MOST_CHOSEN_THREADS ? cores.count : MOST_CHOSEN_THREADS;
    }
    if (threads > MOST_THREADS) threads = MOST_THREADS;
    mlx_pool *pool = mlx_allocate(sizeof *pool + (mlx_size)threads * sizeof(worker));
    if (!pool) return MLX_NULL;
    *pool = (mlx_pool){.size = threads, .started = 1, .cores = cores};
    pthread_mutex_init(&pool->mutex, MLX_NULL);
    pthread_cond_init(&pool->wake, MLX_NULL);
    int complete = 1;
    for (int n = 0; n < threads; n++) {
        pool->workers[n] = (worker){.pool = pool, .scratch = mlx_allocate(scratch_bytes)};
        if (!pool->workers[n].scratch) complete = 0;
    }
    if (!complete) {
        mlx_pool_close(pool);
        return MLX_NULL;
    }
    for (; pool->started < threads; pool->started++) {
        worker *next = &pool->workers[pool->started];
        if (pthread_create(&next->thread, MLX_NULL, serve, next) != 0) break;
    }
    return pool;
}

int mlx_pool_share(mlx_pool *pool, mlx_kernel *kernel, void *const *pointers, int tasks) {
    int threads = pool->started;
    if (threads == 1 || tasks == 1) return kernel(pointers, pool->workers[0].scratch, 0, tasks);
    int chunks = tasks < threads * CHUNKS_PER_THREAD ? tasks : threads * CHUNKS_PER_THREAD;
    pool->kernel = kernel;
    pool->pointers = pointers;
    pool->tasks = tasks;
    pool->chunk_count = chunks;
    STORE(pool->status, 0);
    STORE(pool->unfinished, (mlx_u32)chunks);
    for (int n = 0; n < threads; n++) {
        int first = boundary(chunks, threads, n), end = boundary(chunks, threads, n + 1);
        STORE(pool->workers[n].chunks, (mlx_u32)(first | end << 16));
    }
    announce(pool);
    work(pool->workers);
    for (unsigned spins = 1; LOAD(pool->unfinished); spins++) relax(spins);
    return (int)LOAD(pool->status);
}

void mlx_pool_close(mlx_pool *pool) {
    if (!pool) return;
    STORE(pool->stopping, 1);
    announce(pool);
    for (int n = 1; n < pool->started; n++) pthread_join(pool->workers[n].thread, MLX_NULL);
    for (int n = 0; n < pool->size; n++) free(pool->workers[n].scratch);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->mutex);
    free(pool);
}
