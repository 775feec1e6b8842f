// Will ResNet-50 at batch 256 fit in 3 GiB on an H100, and at what cost? Needs no GPU and no data.
//
//   dry_run [BUDGET]

#include <snug/snug.h>

#include <iostream>

int main(int argc, char** argv) try {
  const snug::Plan plan = snug::make_plan(snug::models::resnet50(), snug::Sgd{.lr = 0.1, .momentum = 0.9},
                                          snug::open_device("h100", {.exclusive = true}),
                                          {.batch = 256, .budget = snug::parse_budget(argc > 1 ? argv[1] : "3GiB")});
  std::cout << snug::report(plan);
} catch (const snug::Error& error) {
  // A BudgetError names the smallest budget that fits, and the other ways out.
  std::cerr << error.what() << '\n';
  return 1;
}
