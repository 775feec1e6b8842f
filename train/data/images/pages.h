#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <memory>

// Memory for a whole picture, straight from the system. malloc would keep it in the heap of each thread that ever met a
// large one, beyond what the budget counts.
namespace snug::images {

constexpr size_t kPagesHeader = 64;  // holds the size, and keeps the rest aligned

/// Zeros, or null if there is no room.
inline uint8_t* map_pages(size_t bytes) {
  void* start = mmap(nullptr, kPagesHeader + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  *static_cast<size_t*>(start) = kPagesHeader + bytes;
  return static_cast<uint8_t*>(start) + kPagesHeader;
}

inline void unmap_pages(void* pages) {
  if (!pages) return;
  void* start = static_cast<uint8_t*>(pages) - kPagesHeader;
  munmap(start, *static_cast<size_t*>(start));
}

struct UnmapPages {
  void operator()(void* pages) const { unmap_pages(pages); }
};
using Pages = std::unique_ptr<uint8_t, UnmapPages>;

inline Pages make_pages(size_t bytes) {
  Pages pages(map_pages(bytes));
  if (!pages) throw std::bad_alloc();
  return pages;
}

}  // namespace snug::images
