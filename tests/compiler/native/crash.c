/* Gives a library an input that cannot be read, and prints the stack from the signal's handler. */
#include <execinfo.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

void *net_create(int threads);
int net_run(void *model, void **inputs, void **outputs);

static void report(int signal) {
    void *frames[32];
    backtrace_symbols_fd(frames, backtrace(frames, 32), 1);
    _exit(0);
}

int main(void) {
    static float answer[1 << 16];
    void *input = mmap(0, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *output = answer;
    signal(SIGSEGV, report);
    net_run(net_create(1), &input, &output);
    return 1;
}
