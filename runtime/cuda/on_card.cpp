#include "snug/runtime/cuda/on_card.h"

#include "snug/runtime/cuda/handles.h"
#include "snug/runtime/shared_library.h"

// The driver is asked, not the runtime: that names card 0 for a thread that has used none, and going "back" to it would
// start a context there, of hundreds of MiB.
namespace snug::cuda {
namespace {

struct Driver {
  SharedLibrary library{"libcuda.so.1"};
  int (*get_current)(void**) = library.find<int(void**)>("cuCtxGetCurrent");
  int (*set_current)(void*) = library.find<int(void*)>("cuCtxSetCurrent");
};

const Driver& driver() {
  static const Driver loaded;
  return loaded;
}

}  // namespace

OnCard::OnCard(int index) : OnCard(index, std::nothrow) { check(status_, "select the card"); }

OnCard::OnCard(int index, std::nothrow_t /*unused*/) {
  driver().get_current(&previous_);
  status_ = cudaSetDevice(index);
}

OnCard::~OnCard() {
  if (previous_) driver().set_current(previous_);
}

}  // namespace snug::cuda
