/* The step `hash`, as runtime/cityhash.py and `hash_half` compute it. */

#include "recipes.h"

#define K0 0xc3a5c85c97cb3127u
#define K1 0xb492b66fbe98f273u
#define K2 0x9ae16a3b2f90404fu
#define K3 0xc949d7c7509e6557u
#define PAIR 0x9ddfea08eb382d69u
#define BLOCK 64

typedef struct {
  uint64_t first, second;
} pair;

/* Eight bytes from `start`, the lowest first, with zeros past the end. */
static uint64_t word(mlx_text text, size_t start) {
  uint64_t value = 0;
  for (size_t end = text.bytes - start < 8 ? text.bytes : start + 8; end > start;)
    value = value << 8 | (unsigned char)text.start[--end];
  return value;
}

static uint64_t tail(mlx_text text, size_t back) { return word(text, text.bytes - back); }
static uint64_t rotated(uint64_t value, int bits) { return value >> bits | value << (64 - bits); }
static uint64_t mixed(uint64_t value) { return value ^ value >> 47; }

static uint64_t paired(uint64_t low, uint64_t high) {
  return mixed((high ^ mixed((low ^ high) * PAIR)) * PAIR) * PAIR;
}

static uint64_t up_to_16(mlx_text text) {
  uint64_t size = text.bytes, head = word(text, 0);
  if (size > 8) return paired(head, rotated(tail(text, 8) + size, (int)size)) ^ tail(text, 8);
  if (size > 3) return paired(size + (head & 0xffffffff) * 8, tail(text, 4));
  if (size == 0) return K2;
  uint64_t ends = (head & 255) + (word(text, text.bytes / 2) & 255) * 256;
  return mixed(ends * K2 ^ (size + tail(text, 1) * 4) * K3) * K2;
}

static uint64_t up_to_32(mlx_text text) {
  uint64_t first = word(text, 0) * K1, second = word(text, 8), last = tail(text, 8) * K2;
  return paired(rotated(first - second, 43) + rotated(last, 30) + tail(text, 16) * K0,
                first + rotated(second ^ K3, 20) - last + text.bytes);
}

static pair lane(mlx_text text, size_t start, uint64_t seed) {
  uint64_t middle = seed + word(text, start), total = middle + word(text, start + 8);
  uint64_t end = word(text, start + 16);
  uint64_t turned = rotated(seed + end, 52) + rotated(seed, 37) + rotated(middle, 7);
  return (pair){total + end, turned + rotated(total, 31)};
}

static uint64_t up_to_64(mlx_text text) {
  pair front = lane(text, 8, word(text, 0) + (text.bytes + tail(text, 16)) * K0);
  pair back = lane(text, text.bytes - 24, word(text, 16) + tail(text, 32));
  uint64_t both = mixed((front.first + back.second) * K2 + (back.first + front.second) * K0);
  return mixed(both * K0 + front.second) * K2;
}

static pair absorbed(mlx_text text, size_t start, uint64_t first, uint64_t second) {
  first += word(text, start);
  uint64_t total = first + word(text, start + 8) + word(text, start + 16);
  uint64_t end = word(text, start + 24);
  return (pair){total + end, rotated(second + first + end, 21) + rotated(total, 44) + first};
}

static uint64_t in_blocks(mlx_text text) {
  uint64_t y = tail(text, 16) ^ K1;
  pair v = absorbed(text, text.bytes - 64, text.bytes, y);
  pair w = absorbed(text, text.bytes - 32, text.bytes * K1, K0);
  uint64_t z = (tail(text, 56) ^ K0) + mixed(v.second) * K1;
  uint64_t x = rotated(z + word(text, 0), 39) * K1;
  y = rotated(y, 33) * K1;
  for (size_t start = 0; start + BLOCK < text.bytes; start += BLOCK) {
    uint64_t next_x = rotated(z ^ w.first, 33);
    z = rotated(x + y + v.first + word(text, start + 16), 37) * K1 ^ w.second;
    x = next_x;
    y = rotated(y + v.second + word(text, start + 48), 42) * K1 ^ v.first;
    v = absorbed(text, start, v.second * K1, z + w.first);
    w = absorbed(text, start + 32, x + w.second, y);
  }
  return paired(paired(v.first, w.first) + mixed(y) * K1 + z, paired(v.second, w.second) + x);
}

/* The digits are written in front of `end`. */
static mlx_text decimal(int64_t number, char *end) {
  char *start = end;
  uint64_t left = number < 0 ? -(uint64_t)number : (uint64_t)number;
  do *--start = (char)('0' + left % 10);
  while (left /= 10);
  if (number < 0) *--start = '-';
  return (mlx_text){start, (size_t)(end - start)};
}

MLX_STEP(hash) {
  char digits[20];
  (void)work;
  if (value.kind == MLX_REAL && value.real >= -0x1p63 && value.real < 0x1p63)
    value = mlx_integer((int64_t)value.real);
  if (value.kind == MLX_INTEGER)
    value = mlx_of_text(decimal(value.integer, digits + sizeof digits));
  if (value.kind != MLX_TEXT) return mlx_integer(0);
  size_t size = value.text.bytes;
  uint64_t (*formula)(mlx_text) =
      size <= 16 ? up_to_16 : size <= 32 ? up_to_32 : size <= BLOCK ? up_to_64 : in_blocks;
  return mlx_integer(1 + (formula(value.text) >> 16 * step->numbers[0].items[0] & 0xffff));
}
