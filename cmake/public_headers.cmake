# The public API. Whatever these headers declare must keep working, so add to the list deliberately.
set(SNUG_PUBLIC_HEADERS
  runtime/bytes.h
  runtime/device.h
  runtime/error.h
  runtime/ir/model.h
  runtime/ranks/ranks.h
  runtime/ir/scalar.h
  runtime/ir/shape.h
  runtime/ir/value.h
  ops/custom.h
  ops/dense.h
  ops/math.h
  ops/ops.h
  ops/optimizer.h
  ops/transformer.h
  planner/budget.h
  planner/fit.h
  planner/plan.h
  models/bert.h
  models/mobilenet.h
  models/resnet.h
  models/segmentation.h
  models/vit.h
  train/data/batch.h
  train/check/check_op.h
  train/loop/compare_budgets.h
  train/data/dataset.h
  train/data/images.h
  train/data/loader.h
  train/loop/loops.h
  train/loop/profile.h
  train/loop/run.h
  train/loop/trainer.h
  train/files/weights_info.h
  cli/command.h)

set(root ${PROJECT_BINARY_DIR}/include/public)
set(umbrella "#pragma once\n\n")
foreach(header ${SNUG_PUBLIC_HEADERS})
  get_filename_component(folder ${header} DIRECTORY)
  file(MAKE_DIRECTORY ${root}/snug/${folder})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${header} ${root}/snug/${header} SYMBOLIC)
  string(APPEND umbrella "#include \"snug/${header}\"\n")
endforeach()
file(CONFIGURE OUTPUT ${root}/snug/snug.h CONTENT "${umbrella}")

add_library(snug_public_headers INTERFACE)
target_include_directories(snug_public_headers INTERFACE ${root})
