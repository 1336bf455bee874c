/* Cuts one text into tokens: at added tokens, into words, and each word into its longest pieces. */

#include "wordpiece.h"

/* The entries of a lexicon whose first `depth` bytes have been read. */
typedef struct {
  const mlx_entry *entries;
  const unsigned char *bytes;
  uint32_t low, high, depth;
} search;

typedef void handler(mlx_reader *reader, const mlx_letter *letters, size_t count);

static search begin(const mlx_tokenizer *tables, const mlx_lexicon *lexicon) {
  return (search){mlx_at(tables, lexicon->entries.at), mlx_at(tables, lexicon->bytes.at), 0,
                  lexicon->entries.count - 1, 0};
}

static int next_byte(const search *found, uint32_t entry) {
  uint32_t at = found->entries[entry].start + found->depth;
  return at < found->entries[entry + 1].start ? found->bytes[at] : -1;
}

static uint32_t first_from(const search *found, int byte) {
  uint32_t low = found->low, high = found->high;
  while (low < high) {
    uint32_t middle = (low + high) / 2;
    if (next_byte(found, middle) < byte)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static void narrow(search *found, uint32_t point) {
  static const uint32_t marks[] = {0, 0xc0, 0xe0, 0xf0};
  int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  for (int left = more; left >= 0; left--) {
    int byte = (int)(left == more ? marks[more] | point >> 6 * left
                                  : 0x80 | (point >> 6 * left & 0x3f));
    found->low = first_from(found, byte);
    found->high = first_from(found, byte + 1);
    found->depth++;
  }
}

/* Returns the longest entry that goes on with the first `*length` letters, or NULL. */
static const mlx_entry *longest(search found, const mlx_letter *letters, size_t count,
                                size_t *length) {
  const mlx_entry *best = NULL;
  for (size_t n = 0; n < count && found.low < found.high; n++) {
    narrow(&found, letters[n].point);
    if (found.low < found.high && next_byte(&found, found.low) < 0)
      best = found.entries + found.low, *length = n + 1;
  }
  return best;
}

static mlx_token token_of(const mlx_reader *reader, uint32_t id, const mlx_letter *letters,
                          size_t count) {
  return (mlx_token){.id = (int32_t)id,
                     .word = reader->words,
                     .start = (int32_t)letters[0].origin,
                     .end = (int32_t)letters[count - 1].origin + 1};
}

static void add(mlx_reader *reader, mlx_token token) {
  mlx_append(reader, reader->tokens, &token, sizeof token);
}

/* One part without a piece makes the whole word unknown. */
static void add_word(mlx_reader *reader, const mlx_letter *letters, size_t count) {
  const mlx_tokenizer *tables = reader->tables;
  const uint32_t *continuing = mlx_at(tables, tables->continuing.at);
  search pieces = begin(tables, &tables->pieces);
  size_t before = reader->tokens->count, done = 0, length = 0;
  while (done < count && count <= tables->longest_word) {
    const mlx_entry *piece = longest(pieces, letters + done, count - done, &length);
    if (!piece) break;
    add(reader, token_of(reader, piece->id, letters + done, length));
    if (done == 0 && length < count)
      for (uint32_t n = 0; n < tables->continuing.count; n++) narrow(&pieces, continuing[n]);
    done += length;
  }
  if (done < count) {
    reader->tokens->count = before;
    add(reader, token_of(reader, tables->unknown, letters, count));
  }
  reader->words++;
}

static void add_words(mlx_reader *reader, const mlx_letter *letters, size_t count) {
  const mlx_tokenizer *tables = reader->tables;
  for (size_t start = 0, end; start < count; start = end) {
    uint32_t kind = mlx_look_up(tables, tables->kinds, letters[start].point);
    for (end = start + 1; end < count && kind != MLX_ALONE; end++)
      if (mlx_look_up(tables, tables->kinds, letters[end].point) != kind) break;
    if (kind != MLX_SPACE) add_word(reader, letters + start, end - start);
  }
}

static int is(const mlx_reader *reader, mlx_letter letter, uint32_t kind) {
  return mlx_look_up(reader->tables, reader->tables->edges, letter.point) == kind;
}

/* RoBERTa's post-processor moves the offsets by as many characters as the token has spaces. */
static void trim(const mlx_reader *reader, mlx_token *token, const mlx_letter *letters,
                 size_t count) {
  size_t leading = 0, trailing = 0;
  while (leading < count && is(reader, letters[leading], MLX_SPACE)) leading++;
  while (trailing < count && is(reader, letters[count - 1 - trailing], MLX_SPACE)) trailing++;
  token->start += (int32_t)leading;
  if (token->start > token->end) token->start = token->end;
  if (token->end >= (int32_t)trailing) token->end -= (int32_t)trailing;
  if (token->end < token->start) token->end = token->start;
}

/* Takes the leftmost and then longest added token, and gives the text between them to `rest`. */
static void split_at(mlx_reader *reader, const mlx_lexicon *added, const mlx_letter *letters,
                     size_t count, handler *rest) {
  size_t done = 0, length;
  for (size_t next = 0; next < count; next += length) {
    length = 1;
    const mlx_entry *entry =
        longest(begin(reader->tables, added), letters + next, count - next, &length);
    size_t start = next, end = next + length;
    if (!entry) continue;
    if (entry->single_word && ((start && is(reader, letters[start - 1], MLX_LETTER)) ||
                               (end < count && is(reader, letters[end], MLX_LETTER))))
      continue;
    while (entry->lstrip && start > done && is(reader, letters[start - 1], MLX_SPACE)) start--;
    while (entry->rstrip && end < count && is(reader, letters[end], MLX_SPACE)) end++;
    if (done < start) rest(reader, letters + done, start - done);
    mlx_token token = token_of(reader, entry->id, letters + start, end - start);
    if (reader->tables->trims_offsets) trim(reader, &token, letters + start, end - start);
    add(reader, token);
    reader->words++;
    done = end;
  }
  if (done < count) rest(reader, letters + done, count - done);
}

static void add_normalized(mlx_reader *reader, const mlx_letter *letters, size_t count) {
  mlx_normalize(reader, letters, count);
  split_at(reader, &reader->tables->added_normalized, reader->normalized.items,
           reader->normalized.count, add_words);
}

void mlx_split(mlx_reader *reader, const mlx_letter *letters, size_t count) {
  split_at(reader, &reader->tables->added, letters, count, add_normalized);
}
