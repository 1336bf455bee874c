/* A library with the C interface, of the operations for which some CPU needs builtins.c. */
#include <stdint.h>

void *arithmetic_create(int threads) { return (void *)1; }
void arithmetic_destroy(void *model) {}

#define EACH(type, index, value) \
  for (int i = 0; i < COUNT; i++) ((type *)outputs[index])[i] = (value)

int arithmetic_run(void *model, const void *const *inputs, void *const *outputs) {
  const int64_t *a = inputs[0], *b = inputs[1];
  const double *real = inputs[2], *small = inputs[3];
  const _Float16 *half = inputs[4];
  EACH(int64_t, 0, a[i] / b[i]);
  EACH(int64_t, 1, a[i] % b[i]);
  EACH(uint64_t, 2, (uint64_t)a[i] / (uint64_t)b[i]);
  EACH(uint64_t, 3, (uint64_t)a[i] % (uint64_t)b[i]);
  EACH(int32_t, 4, (int32_t)a[i] / (int32_t)b[i]);
  EACH(int32_t, 5, (int32_t)a[i] % (int32_t)b[i]);
  EACH(uint32_t, 6, (uint32_t)a[i] / (uint32_t)b[i]);
  EACH(uint32_t, 7, (uint32_t)a[i] % (uint32_t)b[i]);
  EACH(float, 8, a[i]);
  EACH(double, 9, a[i]);
  EACH(float, 10, (uint64_t)a[i]);
  EACH(double, 11, (uint64_t)a[i]);
  EACH(int64_t, 12, real[i]);
  EACH(int64_t, 13, (float)real[i]);
  EACH(uint64_t, 14, __builtin_fabs(real[i]) * 3);
  EACH(_Float16, 15, small[i]);
  EACH(_Float16, 16, (float)small[i]);
  EACH(float, 17, half[i]);
  EACH(double, 18, __builtin_roundeven(small[i]));
  return 0;
}
