/* The steps on texts. runtime/recipes.py says what each means. */

#include "recipes.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define TEXT(list) mlx_item(&step->texts[list], 0)
#define NUMBER(index) (step->numbers[0].items[index])
#define NOWHERE SIZE_MAX
#define CAPITAL_SIGMA 0x3a3

static const mlx_value not_a_number = {.kind = MLX_NAN};

static mlx_text character_at(mlx_text text, size_t place) {
  unsigned char first = (unsigned char)text.start[place];
  return (mlx_text){text.start + place, 1u + (first >= 0xc0) + (first >= 0xe0) + (first >= 0xf0)};
}

/* Moves `character` on, unless it is the text's last. */
static int advance(mlx_text text, mlx_text *character) {
  size_t place = (size_t)(character->start - text.start) + character->bytes;
  if (place < text.bytes) *character = character_at(text, place);
  return place < text.bytes;
}

#define EACH(character, text) \
  for (mlx_text character = {(text).start, 0}; advance(text, &character);)

static int32_t point_of(mlx_text character) {
  int32_t point = (unsigned char)character.start[0];
  if (character.bytes > 1) point &= 0x7f >> character.bytes;
  for (size_t n = 1; n < character.bytes; n++) point = point << 6 | (character.start[n] & 0x3f);
  return point;
}

static int64_t length_of(mlx_text text) {
  int64_t length = 0;
  EACH(character, text) length++;
  return length;
}

static size_t search(mlx_text text, size_t place, mlx_text part) {
  for (; place <= text.bytes; place++)
    if (mlx_has_at(text, place, part)) return place;
  return NOWHERE;
}

static int is_among(mlx_text character, mlx_text characters) {
  return search(characters, 0, character) != NOWHERE;
}

static int ends_with(mlx_text text, mlx_text part) {
  return part.bytes <= text.bytes && mlx_has_at(text, text.bytes - part.bytes, part);
}

/* The text's place in a sorted list, or -1. */
static int32_t look_up(const mlx_texts *sorted, mlx_text text) {
  for (int32_t low = 0, high = sorted->count; low < high;) {
    int32_t middle = low + (high - low) / 2;
    mlx_text own = mlx_item(sorted, middle);
    int order = memcmp(own.start, text.start, own.bytes < text.bytes ? own.bytes : text.bytes);
    if (!order && own.bytes == text.bytes) return middle;
    if (order ? order < 0 : own.bytes < text.bytes)
      low = middle + 1;
    else
      high = middle;
  }
  return -1;
}

/* How many of the rising bounds are at or below the character. */
static int32_t rank_of(const mlx_numbers *bounds, mlx_text character) {
  int32_t low = 0, high = bounds->count, point = point_of(character);
  while (low < high) {
    int32_t middle = low + (high - low) / 2;
    if (bounds->items[middle] <= point)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static mlx_value concatenated(mlx_work *work, mlx_text a, mlx_text b) {
  size_t first = work->used;
  mlx_put(work, a);
  mlx_put(work, b);
  return mlx_since(work, first);
}

static void give_up(mlx_work *work, const mlx_recipe_step *step) {
  work->status = MLX_UNANSWERABLE, work->reason = step->reason;
}

/* ---- Steps that give a text ---- */

MLX_STEP(strip) {
  int left = NUMBER(0), right = NUMBER(1);
  const char *first = value.text.start, *end = first;
  EACH(character, value.text) {
    int is_spare = is_among(character, TEXT(0));
    if (is_spare && left)
      first = end = character.start + character.bytes;
    else if (!is_spare || !right)
      end = character.start + character.bytes;
    left &= is_spare;
  }
  return mlx_of_text((mlx_text){first, (size_t)(end - first)});
}

MLX_STEP(recase) {
  enum { ALL, FIRST, WORDS };
  size_t first = work->used;
  int is_later = 0;
  EACH(character, value.text) {
    /* Its small form depends on its neighbours. */
    if (point_of(character) == CAPITAL_SIGMA && (NUMBER(1) || is_later)) give_up(work, step);
    if (work->status) break;
    int32_t place = look_up(&step->texts[0], character);
    mlx_put(work, place < 0 ? character : mlx_item(&step->texts[1 + is_later], place));
    is_later = NUMBER(0) == WORDS ? rank_of(&step->numbers[1], character) % 2 : NUMBER(0) == FIRST;
  }
  return mlx_since(work, first);
}

MLX_STEP(slice) {
  int64_t length = length_of(value.text), index = 0;
  int64_t start = NUMBER(0) + (NUMBER(0) < 0 ? length : 0);
  int64_t stop = NUMBER(1) + (NUMBER(1) < 0 ? length : 0);
  mlx_text result = {value.text.start, 0};
  EACH(character, value.text) {
    if (index < start)
      result.start += character.bytes;
    else if (index < stop)
      result.bytes += character.bytes;
    index++;
  }
  return mlx_of_text(result);
}

MLX_STEP(replace) {
  size_t first = work->used, done = 0;
  for (size_t found; (found = search(value.text, done, TEXT(0))) != NOWHERE;) {
    mlx_put(work, mlx_between(value.text, done, found));
    mlx_put(work, TEXT(1));
    done = found + TEXT(0).bytes;
  }
  mlx_put(work, mlx_between(value.text, done, value.text.bytes));
  return mlx_since(work, first);
}

MLX_STEP(replace_class) {
  size_t first = work->used;
  int in_run = 0;
  EACH(character, value.text) {
    int is_inside = rank_of(&step->numbers[1], character) % 2;
    if (!is_inside || !in_run) mlx_put(work, is_inside ? TEXT(0) : character);
    in_run = is_inside && NUMBER(0);
  }
  return mlx_since(work, first);
}

/* The end of the run, from `place`, of characters that are or are not among `spaces`. */
static size_t skip(mlx_text text, size_t place, mlx_text spaces, int is_space) {
  while (place < text.bytes && is_among(character_at(text, place), spaces) == is_space)
    place += character_at(text, place).bytes;
  return place;
}

/* Returns the number of pieces, and sets `piece` if there is one at `index`. */
static int64_t split(const mlx_recipe_step *step, mlx_text text, int64_t index, mlx_value *piece) {
  int by_spaces = NUMBER(0);
  int64_t count = 0;
  for (size_t place = 0;;) {
    if (by_spaces && (place = skip(text, place, TEXT(0), 1)) == text.bytes) return count;
    size_t end = count == NUMBER(1) ? NOWHERE
                 : by_spaces        ? skip(text, place, TEXT(0), 0)
                                    : search(text, place, TEXT(0));
    if (count++ == index)
      *piece = mlx_of_text(mlx_between(text, place, end == NOWHERE ? text.bytes : end));
    if (end == NOWHERE) return count;
    place = by_spaces ? end : end + TEXT(0).bytes;
  }
}

MLX_STEP(piece) {
  mlx_value piece = not_a_number;
  int64_t index = NUMBER(2);
  if (index < 0) index += split(step, value.text, -1, &piece);
  split(step, value.text, index, &piece);
  return piece;
}

MLX_STEP(zfill) {
  size_t first = work->used;
  size_t sign = value.text.bytes && (value.text.start[0] == '+' || value.text.start[0] == '-');
  mlx_put(work, mlx_between(value.text, 0, sign));
  for (int64_t n = length_of(value.text); n < NUMBER(0) && !work->status; n++)
    mlx_put_byte(work, '0');
  mlx_put(work, mlx_between(value.text, sign, value.text.bytes));
  return mlx_since(work, first);
}

MLX_STEP(removeprefix) {
  if (!mlx_has_at(value.text, 0, TEXT(0))) return value;
  return mlx_of_text(mlx_between(value.text, TEXT(0).bytes, value.text.bytes));
}

MLX_STEP(removesuffix) {
  if (ends_with(value.text, TEXT(0))) value.text.bytes -= TEXT(0).bytes;
  return value;
}

MLX_STEP(append) { return concatenated(work, value.text, TEXT(0)); }

MLX_STEP(prepend) { return concatenated(work, TEXT(0), value.text); }

MLX_STEP(map) {
  int32_t place = look_up(&step->texts[0], value.text);
  if (place < 0) return value;
  return NUMBER(place) ? not_a_number : mlx_of_text(mlx_item(&step->texts[1], place));
}

MLX_STEP(fill) {
  int list = value.kind == MLX_NAN;
  return value.kind != MLX_TEXT && step->texts[list].count ? mlx_of_text(TEXT(list)) : value;
}

MLX_STEP(join) {
  mlx_value other = mlx_evaluate(work, step->other);
  if (work->status || value.kind != MLX_TEXT || other.kind != MLX_TEXT) return not_a_number;
  return concatenated(work, value.text, other.text);
}

/* ---- Steps that give an integer ---- */

MLX_STEP(automaton) {
  const mlx_numbers *starts = &step->numbers[0];
  const int32_t *classes = step->numbers[1].items, *next = step->numbers[2].items;
  int32_t state = 0, width = step->numbers[2].count / step->numbers[3].count;
  EACH(character, value.text) state = next[state * width + classes[rank_of(starts, character) - 1]];
  int32_t result = step->numbers[3].items[state];
  if (result < 0) give_up(work, step);
  return mlx_integer(result);
}

MLX_STEP(screen) {
  mlx_step_automaton(work, step, value);
  return value;
}

MLX_STEP(equals) {
  mlx_value other = mlx_evaluate(work, step->other);
  int are_texts = value.kind == MLX_TEXT && other.kind == MLX_TEXT;
  return mlx_integer(are_texts && mlx_equal(value.text, other.text));
}

MLX_STEP(length) { return mlx_integer(length_of(value.text)); }

MLX_STEP(starts_with) { return mlx_integer(mlx_has_at(value.text, 0, TEXT(0))); }

MLX_STEP(ends_with) { return mlx_integer(ends_with(value.text, TEXT(0))); }

MLX_STEP(contains) { return mlx_integer(search(value.text, 0, TEXT(0)) != NOWHERE); }

MLX_STEP(count) {
  int64_t count = 0;
  for (size_t place = 0; (place = search(value.text, place, TEXT(0))) != NOWHERE; count++)
    place += TEXT(0).bytes;
  return mlx_integer(count);
}

MLX_STEP(pieces) { return mlx_integer(split(step, value.text, -1, NULL)); }

/* A feature's `coding`. */
MLX_STEP(code) {
  if (value.kind != MLX_TEXT) return mlx_integer(NUMBER(value.kind == MLX_NAN ? 1 : 2));
  int32_t place = look_up(&step->texts[0], value.text);
  return mlx_integer(place < 0 ? NUMBER(0) : place);
}
