/* The normalizer: a character's replacement is looked up, in one pass after another. */

#include "wordpiece.h"

/* From the Unicode Standard, 3.12: syllables, and their leading, vowel and trailing letters. */
enum { SYLLABLES = 0xac00, LEADS = 0x1100, VOWELS = 0x1161, TRAILS = 0x11a7 };
enum { LEAD_COUNT = 19, VOWEL_COUNT = 21, TRAIL_COUNT = 28 };

void mlx_append(mlx_reader *reader, mlx_list *list, const void *item, size_t bytes) {
  if (list->count == list->room) {
    size_t room = 2 * list->room + 64;
    void *items = reader->failed || room > SIZE_MAX / bytes ? NULL : malloc(room * bytes);
    if (!items) {
      reader->failed = 1;
      return;
    }
    if (list->count) memcpy(items, list->items, list->count * bytes);
    free(list->items);
    list->items = items, list->room = room;
  }
  memcpy((char *)list->items + list->count++ * bytes, item, bytes);
}

uint32_t mlx_look_up(const mlx_tokenizer *tables, mlx_span ranges, uint32_t point) {
  const mlx_range *range = mlx_at(tables, ranges.at);
  for (uint32_t low = 0, high = ranges.count; low < high;) {
    uint32_t middle = (low + high) / 2;
    if (point < range[middle].first)
      high = middle;
    else if (point > range[middle].last)
      low = middle + 1;
    else
      return range[middle].value;
  }
  return 0;
}

static void put(mlx_reader *reader, uint32_t point, uint32_t origin) {
  mlx_append(reader, &reader->normalized, &(mlx_letter){point, origin}, sizeof(mlx_letter));
}

static void replace(mlx_reader *reader, const mlx_pass *pass, mlx_letter letter) {
  uint32_t syllable = letter.point - SYLLABLES, at;
  if (pass->classes.count && syllable < LEAD_COUNT * VOWEL_COUNT * TRAIL_COUNT) {
    put(reader, LEADS + syllable / (VOWEL_COUNT * TRAIL_COUNT), letter.origin);
    put(reader, VOWELS + syllable / TRAIL_COUNT % VOWEL_COUNT, letter.origin);
    if (syllable % TRAIL_COUNT) put(reader, TRAILS + syllable % TRAIL_COUNT, letter.origin);
  } else if ((at = mlx_look_up(reader->tables, pass->replacements, letter.point))) {
    const uint32_t *points = mlx_at(reader->tables, at);
    for (uint32_t n = 1; n <= points[0]; n++)
      put(reader, points[n] == MLX_NONE ? letter.point : points[n], letter.origin);
  } else {
    put(reader, letter.point, letter.origin);
  }
}

/* A stable sort with one sweep for each class, so that a long run of marks takes linear time. */
static void sort_run(mlx_reader *reader, mlx_span classes, mlx_letter *run, size_t count) {
  reader->spare.count = 0;
  for (uint32_t class = 0, next; class != MLX_NONE; class = next) {
    next = MLX_NONE;
    for (size_t n = 0; n < count; n++) {
      uint32_t own = mlx_look_up(reader->tables, classes, run[n].point);
      if (own == class) mlx_append(reader, &reader->spare, run + n, sizeof *run);
      if (own > class && own < next) next = own;
    }
  }
  if (!reader->failed) memcpy(run, reader->spare.items, count * sizeof *run);
}

/* In `tokenizers` a mark does not take its origin along when it moves. Each letter that was the
 * first of a replacement gets the next origin in the text, and any other that of the one before. */
static void decompose(mlx_reader *reader, const mlx_pass *pass, mlx_list *given) {
  const mlx_letter *sources = given->items;
  for (size_t n = 0; n < given->count; n++) {
    size_t first = reader->normalized.count;
    replace(reader, pass, (mlx_letter){sources[n].point, 0});
    if (reader->failed) return;
    ((mlx_letter *)reader->normalized.items)[first].origin = 1;
  }
  mlx_letter *letters = reader->normalized.items;
  for (size_t start = 0, end, count = reader->normalized.count; start < count; start = end + 1) {
    for (end = start; end < count; end++)
      if (!mlx_look_up(reader->tables, pass->classes, letters[end].point)) break;
    if (end - start > 1) sort_run(reader, pass->classes, letters + start, end - start);
  }
  for (size_t n = 0, taken = 0; n < reader->normalized.count; n++) {
    taken += letters[n].origin;
    letters[n].origin = sources[taken - 1].origin;
  }
}

void mlx_normalize(mlx_reader *reader, const mlx_letter *letters, size_t count) {
  const mlx_pass *passes = mlx_at(reader->tables, reader->tables->passes.at);
  reader->normalized.count = 0;
  for (size_t n = 0; n < count; n++) put(reader, letters[n].point, letters[n].origin);
  for (uint32_t pass = 0; pass < reader->tables->passes.count && !reader->failed; pass++) {
    mlx_list given = reader->normalized;
    reader->normalized = (mlx_list){0};
    if (passes[pass].classes.count)
      decompose(reader, passes + pass, &given);
    else
      for (size_t n = 0; n < given.count; n++)
        replace(reader, passes + pass, ((mlx_letter *)given.items)[n]);
    free(given.items);
  }
  if (reader->failed) reader->normalized.count = 0;
}
