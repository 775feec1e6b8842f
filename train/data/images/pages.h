#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <memory>

namespace snug::images {

struct UnmapPages {
  size_t bytes = 0;
  void operator()(uint8_t* pages) const { munmap(pages, bytes); }
};
/// Memory for a whole picture, straight from the system. malloc would keep it in the heap of each thread that ever met
/// a large one.
using Pages = std::unique_ptr<uint8_t, UnmapPages>;

/// Zeros, which take no memory until they are written.
inline Pages make_pages(size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<uint8_t*>(start), UnmapPages{bytes}};
}

}  // namespace snug::images
