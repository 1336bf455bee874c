/* Prints the status, the count and a token's place for a text; then a status and the scores. */
#include <stdio.h>

#include "reader.h"

int main(int argc, char **argv) {
  reader_token tokens[READER_MAX_TOKENS];
  int count, status = reader_tokenize(argv[argc - 1], NULL, tokens, READER_MAX_TOKENS, &count);
  printf("%d %d %d %d ", status, count, tokens[2].start, tokens[2].end);

  int64_t label;
  float scores[3] = {0};
  void *outputs[] = {&label, scores};
  reader_model *model = reader_create(1);
  status = reader_run_text(model, argv[argc - 1], NULL, outputs);
  printf("%d %g %g %g\n", status, scores[0], scores[1], scores[2]);
  reader_destroy(model);
  return 0;
}
