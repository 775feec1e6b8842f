// Packs the buffers of a CSV file with the planner's own packer.
//
// The columns are id,lower,upper,size, and a buffer lives in [lower, upper). The lowest packing found is printed even
// when it is above the capacity; a line on standard error and exit status 3 then say so.

#include <algorithm>
#include <charconv>
#include <fstream>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>

#include "snug/planner/search/packing.h"

namespace {

using snug::search::Buffer;

constexpr int64_t kMostBytes = int64_t{1} << 50;  // in all, so that no sum in the search overflows

template <class Integer>
Integer parse_number(const std::string& text, const std::string& what) {
  Integer number = -1;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  if (parsed.ec == std::errc::result_out_of_range) throw std::invalid_argument(what + " is too large");
  if (parsed.ec != std::errc() || parsed.ptr != text.data() + text.size() || number < 0) {
    throw std::invalid_argument(what + " must be a whole number, 0 or more, not '" + text + "'");
  }
  return number;
}

std::vector<std::string> split_fields(std::string line) {
  std::erase_if(line, [](char c) { return c == ' ' || c == '\r'; });
  std::istringstream stream(line);
  std::vector<std::string> fields;
  for (std::string field; std::getline(stream, field, ',');) fields.push_back(field);
  return fields;
}

std::vector<Buffer> read_buffers(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::invalid_argument("cannot open " + path);
  std::string line;
  std::getline(file, line);
  if (split_fields(line) != split_fields("id,lower,upper,size")) {
    throw std::invalid_argument(path + ": the first line must be id,lower,upper,size");
  }
  std::vector<Buffer> buffers;
  int64_t total_bytes = 0;
  for (int number = 2; std::getline(file, line); ++number) {
    const std::vector<std::string> fields = split_fields(line);
    if (fields.empty()) continue;
    const std::string place = path + ":" + std::to_string(number) + ": ";
    if (fields.size() != 4) throw std::invalid_argument(place + "expected four fields");
    const Buffer buffer{parse_number<int>(fields[1], place + "lower"), parse_number<int>(fields[2], place + "upper"),
                        parse_number<int64_t>(fields[3], place + "size")};
    if (buffer.end < buffer.begin) throw std::invalid_argument(place + "upper is below lower");
    if (buffer.bytes > kMostBytes - total_bytes) throw std::invalid_argument(place + "the sizes add up to over 1 PiB");
    total_bytes += buffer.bytes;
    buffers.push_back(buffer);
  }
  return buffers;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: pack_buffers FILE CAPACITY");
  const auto capacity = parse_number<int64_t>(argv[2], "the capacity");
  const snug::search::Packing packing = snug::search::pack(read_buffers(argv[1]), capacity);
  std::cout << "{\"offsets\": [";
  for (size_t i = 0; i < packing.offsets.size(); ++i) std::cout << (i == 0 ? "" : ", ") << packing.offsets[i];
  std::cout << "]}\n";
  if (packing.height <= capacity) return 0;
  std::cerr << "pack_buffers: the lowest packing found takes " << packing.height << " bytes, above " << capacity
            << '\n';
  return 3;
} catch (const std::invalid_argument& error) {
  std::cerr << "pack_buffers: " << error.what() << '\n';
  return 2;
}
