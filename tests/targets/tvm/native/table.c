/* Passes strings to a library, by its header alone. */

#include <stdio.h>

#include "table.h"

int main(void) {
  const char *columns[] = TABLE_INPUT_1_COLUMNS, *labels[] = TABLE_OUTPUT_0_LABELS;
  TABLE_INPUT_0_TYPE bill = 0.5;
  TABLE_INPUT_1_TYPE texts[TABLE_INPUT_1_ELEMENTS] = {NULL, "\xf0\x9f\x90\x88"};
  _Static_assert(sizeof texts == TABLE_INPUT_1_BYTES, "");
  TABLE_OUTPUT_0_TYPE label;
  TABLE_OUTPUT_1_TYPE shares[TABLE_OUTPUT_1_ELEMENTS];
  const void *inputs[] = {&bill, texts};
  void *outputs[] = {&label, shares};

  table_model *model = table_create(1);
  int status = table_run(model, inputs, outputs), row = -1;
  printf("%d %s %s %f\n", status, columns[1], labels[label], shares[1]);
  texts[0] = "platinum";
  status = table_run(model, inputs, outputs);
  const char *reason = table_reason(model, &row);
  printf("%d %d %s\n", status, row, reason);
  TABLE_INPUT_0_TYPE bills[] = {0.5, 0.5};
  TABLE_INPUT_1_TYPE rows[] = {"gold", "a", "platinum", "a"};
  TABLE_OUTPUT_0_TYPE two_labels[2];
  TABLE_OUTPUT_1_TYPE two_shares[2 * TABLE_OUTPUT_1_ELEMENTS];
  status = table_run_batch(model, 2, (const void *[]){bills, rows},
                           (void *[]){two_labels, two_shares});
  reason = table_reason(model, &row);
  printf("%d %d %s\n", status, row, reason);
  table_destroy(model);
}
