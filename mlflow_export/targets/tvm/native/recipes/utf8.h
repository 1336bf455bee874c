/* Reads a caller's string, which ends in a zero byte: UTF-8, or Java's modified UTF-8. */
#ifndef MLX_UTF8_H
#define MLX_UTF8_H

#include <stdint.h>

#define MLX_NO_POINT UINT32_MAX

/* One sequence of UTF-8, which may be a surrogate or Java's two bytes for U+0000. */
static inline uint32_t mlx_read_sequence(const unsigned char **next) {
  static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
  uint32_t first = *(*next)++;
  if (first < 0x80) return first;
  if (first < 0xc0 || first > 0xf4) return MLX_NO_POINT;
  int more = first < 0xe0 ? 1 : first < 0xf0 ? 2 : 3;
  uint32_t point = first & (0x3fu >> more);
  for (int n = 0; n < more; n++) {
    if ((**next & 0xc0) != 0x80) return MLX_NO_POINT;
    point = point << 6 | (*(*next)++ & 0x3f);
  }
  int is_nul = more == 1 && point == 0;
  return is_nul || (point >= least[more] && point <= 0x10ffff) ? point : MLX_NO_POINT;
}

/* Java writes a supplementary character as two surrogates. One alone is no character. */
static inline uint32_t mlx_read_point(const unsigned char **next) {
  uint32_t high = mlx_read_sequence(next);
  if (high < 0xd800 || high > 0xdfff) return high;
  uint32_t low = high < 0xdc00 && **next ? mlx_read_sequence(next) : MLX_NO_POINT;
  if (low < 0xdc00 || low > 0xdfff) return MLX_NO_POINT;
  return 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
}

#endif
