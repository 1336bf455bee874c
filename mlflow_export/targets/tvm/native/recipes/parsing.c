/* The steps `number` and `date`, as in runtime/recipes.py and runtime/dates.py. */

#include "recipes.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

/* ---- Each of these takes what it reads off the front of `rest`. ---- */

static int is_digit(char c) { return c >= '0' && c <= '9'; }

static char small(char c) { return c >= 'A' && c <= 'Z' ? (char)(c + 32) : c; }

static mlx_text take(mlx_text *rest, size_t bytes) {
  mlx_text taken = {rest->start, bytes};
  *rest = mlx_between(*rest, bytes, rest->bytes);
  return taken;
}

static int take_byte(mlx_text *rest, char byte) {
  return rest->bytes && *rest->start == byte && take(rest, 1).bytes;
}

/* `word` is in small letters, and the text may have capitals. */
static int take_word(mlx_text *rest, mlx_text word) {
  if (word.bytes > rest->bytes) return 0;
  for (size_t n = 0; n < word.bytes; n++)
    if (small(rest->start[n]) != word.start[n]) return 0;
  take(rest, word.bytes);
  return 1;
}

static mlx_text take_digits(mlx_text *rest, size_t most) {
  size_t count = 0;
  while (count < rest->bytes && count < most && is_digit(rest->start[count])) count++;
  return take(rest, count);
}

/* Returns the number of digits, or 0 if there are too few. */
static int take_field(mlx_text *rest, size_t fewest, size_t most, int32_t *field) {
  mlx_text digits = take_digits(rest, most);
  *field = 0;
  for (size_t n = 0; n < digits.bytes; n++) *field = *field * 10 + (digits.start[n] - '0');
  return digits.bytes < fewest ? 0 : (int)digits.bytes;
}

/* -1 or 1, or 0 if there is none. */
static int take_sign(mlx_text *rest) { return take_byte(rest, '-') ? -1 : take_byte(rest, '+'); }

static int is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

static void take_spaces(mlx_text *rest) {
  while (rest->bytes && is_space(*rest->start)) take(rest, 1);
}

/* ---- Numbers ---- */

#define WORD(text) ((mlx_text){text, sizeof text - 1})
#define LARGEST_EXPONENT INT64_C(100000000000000)

/* strtod takes the locale's decimal point, so it is given none. */
static double nearest(mlx_work *work, mlx_text whole, mlx_text fraction, int64_t exponent) {
  size_t first = work->used;
  mlx_put(work, whole);
  mlx_put(work, fraction);
  exponent -= (int64_t)fraction.bytes;
  mlx_put(work, exponent < 0 ? WORD("e-") : WORD("e+"));
  if (exponent < 0) exponent = -exponent;
  for (int64_t place = 100 * LARGEST_EXPONENT; place; place /= 10)
    mlx_put_byte(work, (uint32_t)('0' + exponent / place % 10));
  mlx_put_byte(work, 0);
  return work->status ? 0 : strtod(work->space + first, NULL);
}

MLX_STEP(number) {
  const mlx_value unread = mlx_real(__builtin_nan(""));
  if (value.kind != MLX_TEXT) return unread;
  mlx_text rest = value.text;
  take_spaces(&rest);
  double sign = take_sign(&rest) < 0 ? -1 : 1, size = __builtin_inf();
  if (!take_word(&rest, WORD("infinity")) && !take_word(&rest, WORD("inf"))) {
    mlx_text whole = take_digits(&rest, SIZE_MAX);
    mlx_text fraction = take_digits(&rest, take_byte(&rest, '.') ? SIZE_MAX : 0);
    if (!whole.bytes && !fraction.bytes) return unread;
    int64_t exponent = 0;
    if (take_word(&rest, WORD("e"))) {
      int is_negative = take_sign(&rest) < 0;
      mlx_text digits = take_digits(&rest, SIZE_MAX);
      if (!digits.bytes) return unread;
      for (size_t n = 0; n < digits.bytes && exponent < LARGEST_EXPONENT; n++)
        exponent = exponent * 10 + (digits.start[n] - '0');
      if (is_negative) exponent = -exponent;
    }
    size = nearest(work, whole, fraction, exponent);
  }
  take_spaces(&rest);
  return rest.bytes ? unread : mlx_real(sign * size);
}

/* ---- Dates ---- */

enum { READ, MISSING, NO_DATE, UNKNOWN };
enum { STATUS, DAYS, SECOND, NANOSECOND, ZONED, OFFSET, PARTS };
/* The places in a step's tables. */
enum { MISSING_TEXTS, CLOCK_WORDS, NAME_STARTS, FORMAT };
enum { PART, UTC, FIELDS_TOUCH, YEARS, NANOSECOND_YEARS = YEARS + 2 };
#define NUMBER(index) (step->numbers[0].items[index])

typedef struct {
  int64_t parts[PARTS];
} date;

typedef struct {
  int32_t year, month, day, hour, minute, second, fraction, fraction_digits, zoned, offset;
} fields;

static date unread(int status) { return (date){{status}}; }

static int64_t floor_divide(int64_t a, int64_t b) { return a / b - (a % b < 0); }

static int64_t floor_modulo(int64_t a, int64_t b) { return a % b + (a % b < 0 ? b : 0); }

static int32_t days_in(int32_t year, int32_t month) {
  if (month == 2) return 28 + (year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
  return 31 - (month == 4 || month == 6 || month == 9 || month == 11);
}

static int exists(int32_t year, int32_t month, int32_t day) {
  return month >= 1 && month <= 12 && day >= 1 && day <= days_in(year, month);
}

static date date_of(const mlx_recipe_step *step, fields own) {
  int years = own.fraction_digits > 6 ? NANOSECOND_YEARS : YEARS;
  if (own.year < NUMBER(years) || own.year > NUMBER(years + 1)) return unread(UNKNOWN);
  if (own.hour > 23 || own.minute > 59 || own.second > 59) return unread(UNKNOWN);
  int32_t past = own.year - 1, days_before_1970 = 719162;
  int64_t days = past * 365 + past / 4 - past / 100 + past / 400 - days_before_1970 + own.day - 1;
  for (int32_t month = 1; month < own.month; month++) days += days_in(own.year, month);
  int64_t seconds = own.hour * 3600 + own.minute * 60 + own.second - (NUMBER(UTC) ? own.offset : 0);
  for (int32_t n = own.fraction_digits; n < 9; n++) own.fraction *= 10;
  days += floor_divide(seconds, 86400);
  return (date){{READ, days, floor_modulo(seconds, 86400), own.fraction, own.zoned, own.offset}};
}

static int is_listed(const mlx_texts *list, mlx_text text) {
  for (int32_t n = 0; n < list->count; n++)
    if (mlx_equal(mlx_item(list, n), text)) return 1;
  return 0;
}

static int take_zone(mlx_text *rest, fields *own) {
  int32_t hours, minutes = 0;
  own->zoned = 1;
  if (take_byte(rest, 'Z')) return 1;
  int sign = take_sign(rest);
  if (!sign || !take_field(rest, 2, 2, &hours) || hours > 23) return 0;
  if (rest->bytes) {
    take_byte(rest, ':');
    if (!take_field(rest, 2, 2, &minutes) || minutes > 59) return 0;
  }
  own->offset = sign * (hours * 3600 + minutes * 60);
  return 1;
}

static int read_iso(mlx_text rest, fields *own) {
  if (!take_field(&rest, 4, 4, &own->year) || !take_byte(&rest, '-')) return 0;
  if (!take_field(&rest, 2, 2, &own->month) || !take_byte(&rest, '-')) return 0;
  if (!take_field(&rest, 2, 2, &own->day)) return 0;
  if (!take_byte(&rest, 'T') && !take_byte(&rest, ' ')) return !rest.bytes;
  if (!take_field(&rest, 2, 2, &own->hour) || !take_byte(&rest, ':')) return 0;
  if (!take_field(&rest, 2, 2, &own->minute)) return 0;
  if (take_byte(&rest, ':')) {
    if (!take_field(&rest, 2, 2, &own->second)) return 0;
    if (take_byte(&rest, '.') && !(own->fraction_digits = take_field(&rest, 1, 9, &own->fraction)))
      return 0;
  }
  return !rest.bytes || (take_zone(&rest, own) && !rest.bytes);
}

static int is_letter(char c) { return small(c) >= 'a' && small(c) <= 'z'; }

static int is_name(const mlx_recipe_step *step, mlx_text word) {
  for (int list = CLOCK_WORDS; list <= NAME_STARTS; list++)
    for (int32_t n = 0; n < step->texts[list].count; n++) {
      mlx_text rest = word;
      if (take_word(&rest, mlx_item(&step->texts[list], n)) && (list == NAME_STARTS || !rest.bytes))
        return 1;
    }
  return 0;
}

static int status_of_other_than_iso(const mlx_recipe_step *step, mlx_text rest) {
  while (rest.bytes) {
    size_t letters = 0;
    while (letters < rest.bytes && is_letter(rest.start[letters])) letters++;
    if (*rest.start & 0x80 || is_digit(*rest.start)) return UNKNOWN;
    if (is_name(step, take(&rest, letters ? letters : 1))) return UNKNOWN;
  }
  return NO_DATE;
}

static date from_iso(const mlx_recipe_step *step, mlx_text text) {
  fields own = {0};
  if (!read_iso(text, &own)) return unread(status_of_other_than_iso(step, text));
  if (exists(own.year, own.month, own.day)) return date_of(step, own);
  return unread(exists(own.year, own.day, own.month) ? UNKNOWN : NO_DATE);
}

static int read_format(mlx_text rest, mlx_text format, fields *own) {
  int32_t short_year = -1;
  while (format.bytes) {
    int is_field = format.bytes > 1 && take_byte(&format, '%'), found;
    char next = *take(&format, 1).start;
    switch (is_field ? next : 0) {
    case 'Y': found = take_field(&rest, 4, 4, &own->year); break;
    case 'y': found = take_field(&rest, 2, 2, &short_year); break;
    case 'm': found = take_field(&rest, 1, 2, &own->month); break;
    case 'd': found = take_field(&rest, 1, 2, &own->day); break;
    case 'H': found = take_field(&rest, 1, 2, &own->hour); break;
    case 'M': found = take_field(&rest, 1, 2, &own->minute); break;
    case 'S': found = take_field(&rest, 1, 2, &own->second); break;
    case 'f': found = own->fraction_digits = take_field(&rest, 1, 9, &own->fraction); break;
    default: found = take_byte(&rest, next);
    }
    if (!found) return 0;
  }
  if (short_year >= 0) own->year = short_year + (short_year < 69 ? 2000 : 1900);
  return !rest.bytes;
}

static int status_of_other_than_format(const mlx_recipe_step *step, mlx_text text) {
  mlx_text wanted = mlx_item(&step->texts[FORMAT], 1);
  int differs = 0;
  for (size_t n = 0; n < text.bytes; n++) {
    char c = text.start[n];
    if (c & 0x80) return UNKNOWN;
    if (!is_digit(c) && !is_space(c) && (c < 0x1c || c > 0x1f))
      differs |= !take_byte(&wanted, small(c));
  }
  if (is_listed(&step->texts[CLOCK_WORDS], text) || take_byte(&text, '-')) return UNKNOWN;
  return differs || wanted.bytes ? NO_DATE : UNKNOWN;
}

static date from_format(const mlx_recipe_step *step, mlx_text text) {
  fields own = {.year = 1900, .month = 1, .day = 1};
  if (!read_format(text, mlx_item(&step->texts[FORMAT], 0), &own))
    return unread(status_of_other_than_format(step, text));
  if (exists(own.year, own.month, own.day)) return date_of(step, own);
  return unread(NUMBER(FIELDS_TOUCH) ? UNKNOWN : NO_DATE);
}

MLX_STEP(date_of_text) {
  date found = unread(MISSING);
  if (value.kind == MLX_TEXT && !is_listed(&step->texts[MISSING_TEXTS], value.text))
    found = (step->texts[FORMAT].count ? from_format : from_iso)(step, value.text);
  return mlx_integer(found.parts[NUMBER(PART)]);
}

MLX_STEP(date_of_count) {
  int64_t per_second = NUMBER(1), seconds = floor_divide(value.integer, per_second);
  int64_t days = floor_divide(seconds, 86400);
  int64_t nanosecond = floor_modulo(value.integer, per_second) * (1000000000 / per_second);
  date found = {{READ, days, floor_modulo(seconds, 86400), nanosecond}};
  if (days > INT32_MAX || days < -INT32_MAX) found = unread(UNKNOWN);
  if (value.integer == INT64_MIN) found = unread(MISSING);
  return mlx_integer(found.parts[NUMBER(PART)]);
}
