/* The helpers that LLVM calls where a CPU has no instruction, and that bionic does not supply.
 *
 * A compiler's own run-time library would also replace memcpy and half of libm with slower
 * versions, and takes ten seconds to build for each ABI. The linker drops what is not called.
 */

#include <stddef.h>
#include <stdint.h>

#define HELPER __attribute__((weak, visibility("hidden")))

double rint(double);
float rintf(float);

/* Nothing in the library changes the rounding mode, whose default is to the nearest even. */
HELPER double roundeven(double x) { return rint(x); }
HELPER float roundevenf(float x) { return rintf(x); }

/* ---- float16 ---- */

#if defined(__arm__) || defined(__x86_64__)

static float half_to_float(uint16_t half) {
  union {
    uint32_t bits;
    float value;
  } result;
  uint32_t exponent = (half >> 10) & 0x1f, fraction = half & 0x3ff;
  if (exponent == 0)
    result.value = (float)fraction * 0x1p-24f;
  else
    result.bits = (exponent == 0x1f ? 0xffu : exponent + 112) << 23 | fraction << 13;
  result.bits |= (uint32_t)(half & 0x8000) << 16;
  return result.value;
}

static uint16_t double_to_half(double x) {
  union {
    double value;
    uint64_t bits;
  } source = {x};
  uint16_t sign = (uint16_t)(source.bits >> 48) & 0x8000;
  if (x != x) return sign | 0x7e00;
  double magnitude = __builtin_fabs(x);
  if (magnitude >= 65520.0) return sign | 0x7c00;
  int exponent = (int)((source.bits >> 52) & 0x7ff) - 1023;
  if (exponent < -14) exponent = -14;
  /* Counted in units of the last place, a carry out of the fraction raises the exponent. */
  source.bits = (uint64_t)(1023 + 10 - exponent) << 52;
  return sign | (uint16_t)(((exponent + 14) << 10) + (int)rint(magnitude * source.value));
}

#endif

#if defined(__x86_64__)

/* A float16 travels in the low bits of the register that a float would use. */
typedef union {
  float carrier;
  uint32_t bits;
} half_register;

HELPER float __extendhfsf2(float half) {
  return half_to_float((uint16_t)(half_register){.carrier = half}.bits);
}
HELPER float __truncdfhf2(double x) { return (half_register){.bits = double_to_half(x)}.carrier; }
HELPER float __truncsfhf2(float x) { return __truncdfhf2(x); }

#elif defined(__arm__)

#define ALIAS(name, target) HELPER void name(void) __attribute__((alias(#target)))
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#pragma clang diagnostic ignored "-Wattribute-alias"

HELPER float __aeabi_h2f(uint16_t half) { return half_to_float(half); }
HELPER uint16_t __aeabi_f2h(float x) { return double_to_half(x); }
HELPER uint16_t __aeabi_d2h(double x) { return double_to_half(x); }
ALIAS(__gnu_h2f_ieee, __aeabi_h2f);
ALIAS(__extendhfsf2, __aeabi_h2f);
ALIAS(__gnu_f2h_ieee, __aeabi_f2h);
ALIAS(__truncsfhf2, __aeabi_f2h);
ALIAS(__truncdfhf2, __aeabi_d2h);

/* ---- Division. A divisor of 0 gives 0, as it does on arm64. ---- */

/* A double holds every 32-bit quotient exactly enough to truncate. */
HELPER uint32_t __aeabi_uidiv(uint32_t a, uint32_t b) {
  return b ? (uint32_t)((double)a / (double)b) : 0;
}
HELPER int32_t __aeabi_idiv(int32_t a, int32_t b) {
  if (b == -1) return (int32_t)(0u - (uint32_t)a);
  return b ? (int32_t)((double)a / (double)b) : 0;
}

/* The quotient comes back in r0 and the remainder in r1. */
HELPER uint64_t __aeabi_uidivmod(uint32_t a, uint32_t b) {
  uint32_t quotient = __aeabi_uidiv(a, b);
  return (uint64_t)(a - quotient * b) << 32 | quotient;
}
HELPER uint64_t __aeabi_idivmod(int32_t a, int32_t b) {
  uint32_t quotient = (uint32_t)__aeabi_idiv(a, b);
  return (uint64_t)((uint32_t)a - quotient * (uint32_t)b) << 32 | quotient;
}

/* The softfp convention returns a 16-byte vector in r0 to r3, where these two need theirs. */
typedef uint64_t quotient_and_remainder __attribute__((vector_size(16)));

HELPER quotient_and_remainder __aeabi_uldivmod(uint64_t a, uint64_t b) {
  uint64_t quotient = 0;
  if (b != 0 && a >= b) {
    for (int shift = __builtin_clzll(b) - __builtin_clzll(a); shift >= 0; shift--) {
      if (a >= b << shift) {
        a -= b << shift;
        quotient |= (uint64_t)1 << shift;
      }
    }
  }
  return (quotient_and_remainder){quotient, a};
}

static uint64_t negate_if(int negative, uint64_t x) { return negative ? 0 - x : x; }

HELPER quotient_and_remainder __aeabi_ldivmod(int64_t a, int64_t b) {
  quotient_and_remainder result =
      __aeabi_uldivmod(negate_if(a < 0, (uint64_t)a), negate_if(b < 0, (uint64_t)b));
  return (quotient_and_remainder){negate_if((a < 0) != (b < 0), result[0]),
                                  negate_if(a < 0, result[1])};
}

/* ---- Between 64-bit integers and floating point. Out of range saturates, as on arm64. ---- */

HELPER double __aeabi_ul2d(uint64_t x) {
  return (double)(uint32_t)(x >> 32) * 0x1p32 + (double)(uint32_t)x;
}
HELPER double __aeabi_l2d(int64_t x) {
  return (double)(int32_t)(x >> 32) * 0x1p32 + (double)(uint32_t)x;
}
HELPER float __aeabi_ul2f(uint64_t x) {
  /* Fold the bits that a double would round away into one, so that there is only one rounding. */
  if (x >> 53 && x & 0x7ff) x = (x & ~(uint64_t)0x7ff) | 0x800;
  return (float)__aeabi_ul2d(x);
}
HELPER float __aeabi_l2f(int64_t x) {
  float magnitude = __aeabi_ul2f(negate_if(x < 0, (uint64_t)x));
  return x < 0 ? -magnitude : magnitude;
}
HELPER uint64_t __aeabi_d2ulz(double x) {
  if (!(x > 0)) return 0;
  if (x >= 0x1p64) return UINT64_MAX;
  uint32_t high = (uint32_t)(x * 0x1p-32);
  return (uint64_t)high << 32 | (uint32_t)(x - (double)high * 0x1p32);
}
HELPER int64_t __aeabi_d2lz(double x) {
  if (x >= 0x1p63) return INT64_MAX;
  if (x <= -0x1p63) return INT64_MIN;
  return (int64_t)negate_if(x < 0, __aeabi_d2ulz(__builtin_fabs(x)));
}
HELPER uint64_t __aeabi_f2ulz(float x) { return __aeabi_d2ulz(x); }
HELPER int64_t __aeabi_f2lz(float x) { return __aeabi_d2lz(x); }

/* ---- Memory ---- */

void *memcpy(void *, const void *, size_t);
void *memmove(void *, const void *, size_t);
void *memset(void *, int, size_t);

HELPER void __aeabi_memcpy(void *to, const void *from, size_t size) { memcpy(to, from, size); }
HELPER void __aeabi_memmove(void *to, const void *from, size_t size) { memmove(to, from, size); }
HELPER void __aeabi_memset(void *to, size_t size, int value) { memset(to, value, size); }
HELPER void __aeabi_memclr(void *to, size_t size) { memset(to, 0, size); }
ALIAS(__aeabi_memcpy4, __aeabi_memcpy);
ALIAS(__aeabi_memcpy8, __aeabi_memcpy);
ALIAS(__aeabi_memmove4, __aeabi_memmove);
ALIAS(__aeabi_memmove8, __aeabi_memmove);
ALIAS(__aeabi_memset4, __aeabi_memset);
ALIAS(__aeabi_memset8, __aeabi_memset);
ALIAS(__aeabi_memclr4, __aeabi_memclr);
ALIAS(__aeabi_memclr8, __aeabi_memclr);

/* Unwind tables refer to these by number, and an unwinder uses its own. They are never called. */
HELPER void __aeabi_unwind_cpp_pr0(void) {}
HELPER void __aeabi_unwind_cpp_pr1(void) {}

#endif
