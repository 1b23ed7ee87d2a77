/* Attaches to the replica that is nearest to this thread, or to the one on a given NUMA node, and
 * says which node holds it, or which node holds which rows. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <weightd/weightd.h>

static int ParseNode(const char* text, uint32_t* node) {
  char* end = NULL;
  const unsigned long number = strtoul(text, &end, 10); /* NOLINT(google-runtime-int) */
  *node = (uint32_t)number;
  return end != text && *end == '\0' && number <= INT32_MAX;
}

int main(int argc, char** argv) {
  weightd_attach_options options = WEIGHTD_ATTACH_OPTIONS_INIT;
  if (argc == 3 && ParseNode(argv[2], &options.node)) {
    options.flags |= WEIGHTD_ATTACH_NODE;
  } else if (argc != 2) {
    fprintf(stderr, "usage: %s MODEL [NODE]\n", argv[0]);
    return 2;
  }

  weightd_model* model = NULL;
  if (weightd_attach(argv[1], &options, &model) != WEIGHTD_OK) {
    fprintf(stderr, "%s\n", weightd_last_error());
    return 1;
  }
  const int32_t node = weightd_model_node(model);
  if (node >= 0) printf("all on node %" PRId32 "\n", node);
  for (size_t i = 0; i < weightd_tensor_count(model); ++i) {
    const weightd_tensor* tensor = weightd_tensor_at(model, i);
    for (size_t r = 0; r < tensor->row_range_count; ++r) {
      const weightd_row_range* range = &tensor->row_ranges[r];
      printf("%s: %" PRIu64 " rows from %" PRIu64 " on node %" PRIu32 "\n", tensor->name,
             range->row_count, range->first_row, range->node);
    }
  }
  weightd_detach(model);
  return 0;
}
