/* Runs a model with one padded output on ordinary and extreme numbers. */
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

void *net_create(int threads);
int net_run(void *model, const void *const *inputs, void *const *outputs);
void net_destroy(void *model);

static int allocations;
int __real_posix_memalign(void **memory, size_t alignment, size_t size);
int __wrap_posix_memalign(void **memory, size_t alignment, size_t size) {
    allocations++;
    return __real_posix_memalign(memory, alignment, size);
}

int main(void) {
    static const float extremes[] = {NAN, INFINITY, -INFINITY, 1e30f, -1e30f, 1e8f, -1e8f, 0};
    static float input[INPUT_COUNT], output[OUTPUT_COUNT];
    int count, empty = 0, full = 0, past = 0;
    void *model = net_create(2);
    int before = allocations;
    for (int run = 0; run < 600; run++) {
        float shift = (float)(run % 7 - 3) / 2.5f;
        for (int n = 0; n < INPUT_COUNT; n++) {
            input[n] = (float)(rand() % 2001 - 1000) / 1000 + shift;
            if (run % 3 && rand() % 8 == 0) input[n] = extremes[rand() % 8];
        }
        int status = net_run(model, (const void *[]){input}, (void *[]){output, &count});
        assert(status == 0 || status == 7);
        empty |= !status && count == 0, full |= !status && count == 25, past |= status;
    }
    assert(allocations == before);
    net_destroy(model);
    printf("%s, %s, %s\n", empty ? "empty" : "", full ? "full" : "", past ? "past the bound" : "");
    return 0;
}
