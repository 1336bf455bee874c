/* Runs a library on what arrives on standard input, under qemu or on a device.
 *
 *     harness LIBRARY CREATE RUN DESTROY RUN_BATCH REASON THREADS ROWS INPUT_COUNT
 *         [ELEMENTS ELEMENT_BYTES]...
 *
 * It writes "ready" once the model is open. A request is two uint32 and then the inputs: how often
 * to run, and the rows for RUN_BATCH, or 0 for RUN. ELEMENTS are those of RUN, which takes ROWS.
 * ELEMENT_BYTES is 0 for strings: each is a uint32 count of bytes, 0 for NULL, and those.
 * The answer is an int64 of nanoseconds for each run, the outputs, three int32 (the last status,
 * the row, and the reason's length), and the reason. It ends with its input. One build serves
 * bionic and glibc, so it uses no header and no start-up file of theirs.
 */

#include <stddef.h>
#include <stdint.h>

#include "../frames/frame.h"

struct timespec {
  long seconds, nanoseconds;
};
enum { CLOCK_MONOTONIC = 1, RTLD_LAZY = 1 }; /* RTLD_NOW differs between bionic's ABIs. */
enum { FRAME = 0x7fffffff };

void _exit(int) __attribute__((noreturn));
int clock_gettime(int, struct timespec *);
void free(void *);
void *malloc(size_t);
void *memset(void *, int, size_t);
ptrdiff_t read(int, void *, size_t);
size_t strlen(const char *);
ptrdiff_t write(int, const void *, size_t);
char *dlerror(void);
void *dlopen(const char *, int);
void *dlsym(void *, const char *);

static void fail(const char *message) {
  write(2, message, strlen(message));
  _exit(1);
}

static void *require(void *pointer, const char *message) {
  if (!pointer) fail(message ? message : dlerror());
  return pointer;
}

static size_t number(const char *digits) {
  size_t value = 0;
  while (*digits) value = value * 10 + (size_t)(*digits++ - '0');
  return value;
}

static int receive(void *buffer, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    ptrdiff_t count = read(0, (char *)buffer + done, bytes - done);
    if (count <= 0) return 0;
    done += (size_t)count;
  }
  return 1;
}

static void send(const void *buffer, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    ptrdiff_t count = write(1, (const char *)buffer + done, bytes - done);
    if (count <= 0) _exit(1);
    done += (size_t)count;
  }
}

static void receive_all(void *buffer, size_t bytes) {
  if (!receive(buffer, bytes)) fail("the request ended early");
}

static void receive_strings(char **texts, size_t count) {
  for (size_t i = 0; i < count; i++) {
    uint32_t bytes;
    receive_all(&bytes, sizeof bytes);
    texts[i] = bytes ? require(malloc(bytes), "out of memory") : NULL;
    receive_all(texts[i], bytes);
  }
}

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (int64_t)time.seconds * 1000000000 + time.nanoseconds;
}

/* Aligned for its type and for nothing larger, which is all that a caller has to give. */
static void *barely_aligned(void *memory, size_t alignment) {
  return (void *)((((uintptr_t)memory + 63) & ~(uintptr_t)63) + alignment);
}

/* A request for no runs has three strings: a function's name, a text and its pair. The function is
 * `run_text` with `outputs` buffers, or `tokenize` if that is 0. A uint32 follows for each buffer's
 * bytes. The answer is two int32, the status and the number of tokens, and then the buffers. */
static void serve_text(void *library, void *model, uint32_t outputs) {
  enum { TOKEN_BYTES = 24 };
  uint32_t count = outputs ? outputs : 1, bytes[count];
  char *texts[3];
  void *buffers[count];
  receive_strings(texts, 3);
  receive_all(bytes, sizeof bytes);
  for (uint32_t i = 0; i < count; i++)
    buffers[i] = memset(require(malloc(bytes[i] + 1), "out of memory"), 0xff, bytes[i]);
  void *function = require(dlsym(library, texts[0]), NULL);
  int (*run_text)(void *, char *, char *, void **) = function;
  int (*tokenize)(char *, char *, void *, int, int *) = function;
  int ending[2] = {0, 0}, room = (int)(bytes[0] / TOKEN_BYTES);
  ending[0] = outputs ? run_text(model, texts[1], texts[2], buffers)
                      : tokenize(texts[1], texts[2], buffers[0], room, &ending[1]);
  send(ending, sizeof ending);
  for (uint32_t i = 0; i < count; i++) send(buffers[i], bytes[i]), free(buffers[i]);
  for (int i = 0; i < 3; i++) free(texts[i]);
}

/* A request for FRAME runs has two strings, the names of `frame_region` and of a function; a frame's
 * four numbers; and three planes, each its size, two strides and bytes. The function is `run_frame`
 * with `outputs` buffers, or `prepare_frame` if that is 0. A uint32 follows for each buffer's bytes.
 * The answer is the status, the region, and the buffers. */
static void serve_frame(void *library, void *model, uint32_t outputs) {
  uint32_t count = outputs ? outputs : 1, bytes[count];
  char *names[2];
  void *buffers[count], *planes[3];
  mlx_frame frame;
  receive_strings(names, 2);
  receive_all(&frame, 4 * sizeof(int));
  for (int n = 0; n < 3; n++) {
    int numbers[3];
    receive_all(numbers, sizeof numbers);
    size_t size = (size_t)numbers[0];
    receive_all(planes[n] = require(malloc(size ? size : 1), "out of memory"), size);
    frame.planes[n] = (mlx_plane){planes[n], size, numbers[1], numbers[2]};
  }
  receive_all(bytes, sizeof bytes);
  for (uint32_t i = 0; i < count; i++)
    buffers[i] = memset(require(malloc(bytes[i] + 1), "out of memory"), 0xff, bytes[i]);
  int (*measure)(mlx_frame *, float *) = require(dlsym(library, names[0]), NULL);
  int (*function)(void *, mlx_frame *, void *) = require(dlsym(library, names[1]), NULL);
  float region[4];
  int status = measure(&frame, region);
  if (!status) status = function(model, &frame, outputs ? buffers : buffers[0]);
  send(&status, sizeof status);
  send(region, sizeof region);
  for (uint32_t i = 0; i < count; i++) send(buffers[i], bytes[i]), free(buffers[i]);
  for (int n = 0; n < 3; n++) free(planes[n]);
  free(names[0]), free(names[1]);
}

static void serve(size_t argc, char **argv) {
  if (argc < 10) fail("too few arguments");
  void *library = require(dlopen(argv[1], RTLD_LAZY), NULL);
  void *(*create)(int) = (void *(*)(int))require(dlsym(library, argv[2]), NULL);
  int (*run)(void *, void **, void **) =
      (int (*)(void *, void **, void **))require(dlsym(library, argv[3]), NULL);
  void (*destroy)(void *) = (void (*)(void *))require(dlsym(library, argv[4]), NULL);

  /* A library may lack these two. */
  int (*run_batch)(void *, int, void **, void **) =
      (int (*)(void *, int, void **, void **))dlsym(library, argv[5]);
  const char *(*explain)(void *, int *) = (const char *(*)(void *, int *))dlsym(library, argv[6]);

  size_t inputs = number(argv[9]), count = (argc - 10) / 2;
  void *memory[count], *buffers[count];
  size_t bytes[count], strings[count];
  void *model = require(create((int)number(argv[7])),
                        "out of memory, or the library would not take the variant to be checked");
  send("ready", 5);

  for (uint32_t runs, rows; receive(&runs, sizeof runs);) {
    receive_all(&rows, sizeof rows);
    if (runs == FRAME) {
      serve_frame(library, model, rows);
      continue;
    }
    if (!runs) {
      serve_text(library, model, rows);
      continue;
    }
    if (rows && !run_batch) fail("the library has no run_batch");
    for (size_t i = 0; i < count; i++) {
      size_t elements = number(argv[10 + 2 * i]), size = number(argv[11 + 2 * i]);
      if (rows) elements = elements / number(argv[8]) * rows;
      strings[i] = size ? 0 : elements;
      if (!size) size = sizeof(char *);
      bytes[i] = elements * size;
      memory[i] = require(malloc(bytes[i] + 128), "out of memory");
      buffers[i] = barely_aligned(memory[i], size);
    }
    for (size_t i = 0; i < inputs; i++)
      if (strings[i])
        receive_strings(buffers[i], strings[i]);
      else
        receive_all(buffers[i], bytes[i]);
    /* An element that the library leaves unwritten reads as NaN, not as the last answer. */
    for (size_t i = inputs; i < count; i++) memset(buffers[i], 0xff, bytes[i]);
    int64_t times[runs];
    int status = 0, row = 0;
    for (uint32_t i = 0; i < runs; i++) {
      int64_t start = now();
      status = rows ? run_batch(model, (int)rows, buffers, buffers + inputs)
                    : run(model, buffers, buffers + inputs);
      times[i] = now() - start;
    }
    send(times, sizeof times);
    for (size_t i = inputs; i < count; i++) send(buffers[i], bytes[i]);
    const char *reason = explain ? explain(model, &row) : NULL;
    int32_t ending[] = {status, row, reason ? (int32_t)strlen(reason) : 0};
    send(ending, sizeof ending);
    send(reason, (size_t)ending[2]);
    for (size_t i = 0; i < count; i++) {
      for (size_t n = 0; n < strings[i]; n++) free(((char **)buffers[i])[n]);
      free(memory[i]);
    }
  }
  destroy(model);
}

/* The loader has set up the C library by now. `stack` holds argc and then argv. */
__attribute__((used)) static void start(size_t *stack) {
  serve(stack[0], (char **)(stack + 1));
  _exit(0);
}

__attribute__((naked)) void _start(void) {
#if defined(__aarch64__)
  __asm__("mov x0, sp; b start");
#elif defined(__arm__)
  __asm__("mov r0, sp; b start");
#else
  __asm__("mov %rsp, %rdi; and $-16, %rsp; call start");
#endif
}
