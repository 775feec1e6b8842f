#pragma once

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <string>

namespace snug::testing {

template <typename T>
T read_at(const std::string& bytes, size_t offset) {
  T value;
  std::memcpy(&value, &bytes.at(offset), sizeof(T));
  return value;
}

/// What a cubin's threads keep in memory and not in registers, or -1 if it does not say.
inline int64_t frame_bytes(const std::string& cubin) {
  const auto file = read_at<Elf64_Ehdr>(cubin, 0);
  const auto section = [&](int i) { return read_at<Elf64_Shdr>(cubin, file.e_shoff + i * sizeof(Elf64_Shdr)); };
  const std::string frame_record("\x04\x11\x08\x00", 4);  // then a function and its size
  int64_t bytes = -1;
  for (int i = 0; i < file.e_shnum; ++i) {
    if (std::string_view(&cubin.at(section(file.e_shstrndx).sh_offset + section(i).sh_name)) != ".nv.info") continue;
    const std::string records = cubin.substr(section(i).sh_offset, section(i).sh_size);
    for (size_t at = records.find(frame_record); at != std::string::npos; at = records.find(frame_record, at + 12))
      bytes = std::max<int64_t>(bytes, read_at<uint32_t>(records, at + 8));
  }
  return bytes;
}

}  // namespace snug::testing
