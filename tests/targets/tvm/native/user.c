/* An app's use of the header and library, as C and as C++. Its input and output are raw floats. */
#include <stdio.h>

#include "net.h"

int main(void) {
  static NET_INPUT_0_TYPE image[NET_INPUT_0_ELEMENTS];
  static NET_OUTPUT_0_TYPE scores[NET_OUTPUT_0_ELEMENTS];
  const int shape[NET_INPUT_0_RANK] = NET_INPUT_0_SHAPE;
  const void *inputs[NET_INPUT_COUNT] = {image};
  void *outputs[NET_OUTPUT_COUNT] = {scores};
  if (shape[1] != 3 || fread(image, NET_INPUT_0_BYTES, 1, stdin) != 1) return 1;
  net_model *model = net_create(0);
  if (!model || net_run(model, inputs, outputs) != 0) return 2;
  net_destroy(model);
  net_destroy(NULL);
  fwrite(scores, NET_OUTPUT_0_BYTES, 1, stdout);
  fwrite(NET_INPUT_0_NAME, sizeof NET_INPUT_0_NAME - 1, 1, stdout);
  return 0;
}
