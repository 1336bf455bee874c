/* Uses a generated library and its pool as a busy app would, for the sanitizers to watch.
 * Link with --wrap for posix_memalign and pthread_create. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct net_model net_model;
net_model *net_create(int threads);
int net_run(net_model *, const void *const *inputs, void *const *outputs);
void net_destroy(net_model *);

/* pool.h declares pthread's functions in its own way, so it cannot be included here. */
typedef struct mlx_pool mlx_pool;
typedef int kernel(void *const *pointers, void *scratch, int first, int end);
mlx_pool *mlx_pool_open(int threads, size_t scratch_bytes);
int mlx_pool_share(mlx_pool *, kernel *, void *const *pointers, int tasks);
void mlx_pool_close(mlx_pool *);

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

static float input[INPUT_COUNT], expected[OUTPUT_COUNT];
static _Thread_local int allocations, failing_allocation, threads_are_refused;

int __real_posix_memalign(void **, size_t, size_t);
int __wrap_posix_memalign(void **memory, size_t alignment, size_t size) {
    return ++allocations == failing_allocation ? 12 : __real_posix_memalign(memory, alignment, size);
}

int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*start)(void *), void *data) {
    return threads_are_refused ? 11 : __real_pthread_create(thread, attributes, start, data);
}

static void run_and_compare(net_model *model) {
    float *output = malloc(sizeof expected);
    int before = allocations;
    CHECK(net_run(model, (const void *[]){input}, (void *[]){output}) == 0);
    CHECK(allocations == before);
    CHECK(memcmp(output, expected, sizeof expected) == 0);
    free(output);
}

/* TVM's kernels are not instrumented, so this one stands for them: each job reads what other
 * threads wrote in the job before, with no synchronization but the pool's. */
static int pass_on(void *const *pointers, void *scratch, int first, int end) {
    const int *from = pointers[0], tasks = *(int *)pointers[2];
    int *to = pointers[1];
    for (int task = first; task < end; task++) {
        *(int *)scratch = from[tasks - 1 - task] + 1;
        to[task] += *(int *)scratch;
    }
    return first == 0 && tasks % 2;
}

static void share_jobs(int threads) {
    enum { MOST_TASKS = 70 };
    int from[MOST_TASKS], to[MOST_TASKS];
    mlx_pool *pool = mlx_pool_open(threads, sizeof(int));
    for (int job = 0; job < 400; job++) {
        int tasks = 1 + job % MOST_TASKS;
        for (int n = 0; n < tasks; n++) from[n] = job, to[n] = 0;
        CHECK(mlx_pool_share(pool, pass_on, (void *[]){from, to, &tasks}, tasks) == tasks % 2);
        CHECK(mlx_pool_share(pool, pass_on, (void *[]){to, from, &tasks}, tasks) == tasks % 2);
        for (int n = 0; n < tasks; n++) CHECK(from[n] == 2 * job + 2);
        if (job % 100 == 99) usleep(20000); /* Time for the workers to fall asleep. */
    }
    mlx_pool_close(pool);
}

static void *use_own_handles(void *data) {
    int threads = *(int *)data;
    for (int round = 0; round < 3; round++) {
        net_model *model = net_create(threads);
        CHECK(model);
        for (int run = 0; run < 5 * round; run++) run_and_compare(model);
        net_destroy(model);
    }
    share_jobs(threads);
    return NULL;
}

static void survive_shortages(void) {
    net_model *model = NULL;
    for (failing_allocation = 1; !model; failing_allocation++) {
        allocations = 0;
        model = net_create(3);
        CHECK((model == NULL) == (allocations >= failing_allocation));
    }
    failing_allocation = 0;
    net_destroy(model);
    threads_are_refused = 1;
    model = net_create(1000);
    run_and_compare(model);
    net_destroy(model);
}

int main(void) {
    for (int n = 0; n < INPUT_COUNT; n++) input[n] = (float)(n % 17) - 8;
    net_model *model = net_create(1);
    CHECK(net_run(model, (const void *[]){input}, (void *[]){expected}) == 0);
    CHECK(net_run(NULL, (const void *[]){input}, (void *[]){expected}) == 1);
    CHECK(net_run(model, NULL, NULL) == 1);
    CHECK(net_run(model, (const void *[]){input}, (void *[]){NULL}) == 1);
    net_destroy(model);
    net_destroy(NULL);

    int counts[] = {-1, 0, 2, 5};
    pthread_t users[4];
    for (int n = 0; n < 4; n++) CHECK(!pthread_create(&users[n], NULL, use_own_handles, &counts[n]));
    for (int n = 0; n < 4; n++) pthread_join(users[n], NULL);
    survive_shortages();
    puts("done");
    return 0;
}
