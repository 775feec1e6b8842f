// Files that are damaged, or made to hurt. tests/fuzz looks for more of them.

#include <fmt/format.h>
#include <unistd.h>
#include <zlib.h>

#include <cmath>
#include <fstream>

#include "snug/train/files/history.h"
#include "snug/train/files/weights.h"
#include "tests/support/fixtures.h"

namespace snug::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Cases = std::vector<std::pair<std::string, std::string>>;  // an input, and a part of its refusal

template <typename... T>
std::string little_endian(T... values) {
  return (std::string(reinterpret_cast<const char*>(&values), sizeof(values)) + ...);
}

template <typename... T>
std::string big_endian(T... words) {
  return little_endian(__builtin_bswap32(words)...);
}

std::string safetensors(const std::string& header, const std::string& data = "") {
  return little_endian(header.size()) + header + data;
}

std::string tensor(const char* name, const char* dtype, const std::string& shape, int begin, int end) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", name, dtype, shape, begin, end);
}

std::string repeated(const std::string& text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

class BadFiles : public ::testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder); }
  void TearDown() override { fs::remove_all(folder); }

  fs::path write(const std::string& contents, const char* name = "file") const {
    std::ofstream(folder / name, std::ios::binary) << contents;
    return folder / name;
  }

  template <typename Read>
  static void expect_refused(const Cases& cases, const Read& read) {
    for (const auto& one : cases) EXPECT_TRUE(contains(error_of([&] { read(one.first); }), one.second));
  }

  const fs::path folder = temporary("bad");
};

TEST_F(BadFiles, SafetensorsHeaders) {
  const auto one = [](const char* dtype, const std::string& shape, int bytes) {
    return safetensors('{' + tensor("a", dtype, shape, 0, bytes) + '}', std::string(bytes, 0));
  };
  const auto two = [](int second) {
    return safetensors('{' + tensor("a", "U8", "2", 0, 2) + ',' + tensor("b", "U8", "2", second, second + 2) + '}',
                       std::string(second + 2, 0));
  };
  expect_refused({{little_endian(int64_t{100'000'001}) + "{}", "the most is 100000000"},
                  {safetensors("{\"a\":" + repeated("[", 1'000'000)), "nests more than 16 deep"},
                  {safetensors("{\"a\":[" + repeated(repeated("0,", 2048), 2048)), "more than 4194304 values"},
                  {one("U8", "2.5", 2), "2.5 in place of a whole number"},
                  {one("U8", "1e300", 2), "in place of a whole number"},
                  {one("U8", "0,18446744073709551615", 0), "in place of a whole number"},
                  {one("U8", "4611686018427387904,4,0", 0), "more than 2^42 elements"},
                  {one("F8_E4M3", "1000000,1000000", 2), "has 2 bytes for the shape"},
                  {one("U8", repeated("1,", 64) + '1', 1), "more than 64 axes"},
                  {one("U8", "2", 2) + "\r\n", "2 bytes follow its last tensor"},
                  {safetensors(" {} "), "no error"},
                  {safetensors(" []"), "not a table of tensors"},
                  {two(1), "overlap or leave gaps"},
                  {two(3), "overlap or leave gaps"}},
                 [&](const std::string& contents) { const SafetensorsFile file(write(contents)); });

  const std::string quoted = repeated(R"([,\"\\)", 20);
  EXPECT_EQ(SafetensorsFile(write(safetensors(R"({"__metadata__":{"a":")" + quoted + "\"}}"))).metadata().at("a"),
            repeated(R"([,"\)", 20));
}

TEST_F(BadFiles, EachStoredTypeBecomesAnInteger) {
  const auto read = [&](const char* dtype, auto first, auto second) {
    const std::string data = little_endian(first, second);
    const SafetensorsFile file(write(safetensors('{' + tensor("a", dtype, "2", 0, data.size()) + '}', data)));
    std::vector<int64_t> values(2);
    file.read(file.entries().at("a"), 0, 2, values.data(), DType::i64);
    return std::pair(values[0], values[1]);
  };
  using Pair = std::pair<int64_t, int64_t>;
  EXPECT_EQ(read("BOOL", true, false), Pair(1, 0));
  EXPECT_EQ(read("I8", int8_t{-100}, int8_t{7}), Pair(-100, 7));
  EXPECT_EQ(read("I16", int16_t{-100}, int16_t{300}), Pair(-100, 300));
  EXPECT_EQ(read("U16", uint16_t{50256}, uint16_t{1}), Pair(50256, 1));
  EXPECT_EQ(read("U32", UINT32_MAX, 1U), Pair(UINT32_MAX, 1));
  EXPECT_EQ(read("BF16", uint16_t{0x4040}, uint16_t{0x7F80}), Pair(3, int64_t{1} << 53));
  EXPECT_EQ(read("F64", 5.0, std::nan("")), Pair(5, 0));
}

TEST_F(BadFiles, ALabelThatImpliesAVastHead) {
  const std::string header = '{' + tensor("inputs", "F32", "1", 0, 4) + ',' + tensor("labels", "I32", "1", 4, 8) + '}';
  const fs::path path = write(safetensors(header, little_endian(0.0F, 2'000'000'000)));
  EXPECT_TRUE(contains(error_of([&] { tensor_file(path); }), "labels count from 0 to 16777215"));
}

TEST_F(BadFiles, WeightsMetadata) {
  const std::string good = R"({"model":"m","size":[1,1],"classes":[],"resize":"crop"})";
  expect_refused(
      {{good, "no error"},
       {replaced(good, "[1,1]", "[1,-1]"), "-1 in place of"},
       {replaced(good, "crop", "squash"), "way to resize"},
       {replaced(good, "[]", "[[1e99]]"), "in place of"},
       {replaced(good, "[]", "[],\"other_sizes\":" + repeated("[", 100'000) + repeated("]", 100'000)), "nests"}},
      [&](const std::string& text) {
        read_weights_info(write(safetensors_header({}, {{"snug", text}})));
      });
}

TEST_F(BadFiles, States) {
  const Model model = classifier({2}, [](const Scope& s, Value x) { return linear(s / "fc", x, {.features = 2}); });
  Trainer trainer(make_plan(model, Sgd(), open_device("cpu"), {.batch = 2}), open_device("cpu"));
  trainer.save_state(folder / "good");
  std::ifstream file(folder / "good", std::ios::binary);
  const std::string good(std::istreambuf_iterator<char>(file), {});
  int64_t length = 0;
  good.copy(reinterpret_cast<char*>(&length), sizeof(length));
  const auto with_steps = [&](const std::string& steps) {
    return safetensors(replaced(good.substr(8, length), R"("steps\":0)", R"("steps\":)" + steps),
                       good.substr(8 + length));
  };
  const auto with_value = [&](const std::string& name, const std::string& bytes) {
    const Bytes offset = SafetensorsFile(folder / "good").entries().at(std::string(kStatePrefix) + name).offset;
    return std::string(good).replace(offset, bytes.size(), bytes);
  };
  expect_refused({{with_steps("7"), "no error"},
                  {with_steps("1e300"), "in place of a whole number"},
                  {with_steps("9223372036854775807"), "in place of a whole number"},
                  {with_value("updates", little_endian(int64_t{-1})), "updates' is -1"},
                  {with_value("loss scale", little_endian(0.0F)), "loss scale' is 0"},
                  {with_value("loss scale", little_endian(INFINITY)), "loss scale' is inf"}},
                 [&](const std::string& contents) { trainer.load_state(write(contents)); });
}

TEST_F(BadFiles, ADamagedHistoryIsRefused) {
  const std::string good = R"({"losses":[],"stretch":2,"held_out_losses":[],"scored_step":1,"log_bytes":5,"kept":)"
                           R"({"epoch":1,"step":1,"loss":1,"classes":3,"confusion":[[[0,2],4]],"per_pixel":false}})";
  EXPECT_EQ(History::from_text(good, "").kept.value_or(EpochScore()).metrics.samples, 4);
  for (const auto& [from, to] : Cases{{":5", ":-5"}, {":3", ":-3"}, {":3", ":99999999999"}, {"[0,2]", "[0,3]"}})
    EXPECT_THROW(History::from_text(replaced(good, from, to), ""), InputError) << to;
}

TEST_F(BadFiles, IdxFilesAreUnzippedNoFurtherThanTheyClaim) {
  write(big_endian(0x801, 1) + '\0', "train-labels-idx1-ubyte");
  expect_refused({{big_endian(0x803, 1, 2, 2) + std::string(1 << 20, 0), "longer than its header says"},
                  {big_endian(0x803, 1, 20'000, 20'000), "[1,20000,20000], which is too large"},
                  {big_endian(0x803, 1 << 30, 28, 28), "too large"}},
                 [&](const std::string& contents) {
                   gzFile file = gzopen((folder / "train-images-idx3-ubyte.gz").c_str(), "wb");
                   gzwrite(file, contents.data(), contents.size());
                   gzclose(file);
                   fashion_mnist(folder);
                 });
  write(big_endian(0x803, 1, 2, 2) + "abcd", "train-images-idx3-ubyte");
  EXPECT_TRUE(contains(error_of([&] { fashion_mnist(folder); }), "has no t10k-images"));
}

TEST_F(BadFiles, Pictures) {
  const auto bmp = [](int32_t width, int32_t height, int16_t bits) {
    return "BM" + little_endian(0, 0, 54, 40, width, height, int16_t{1}, bits) + std::string(200, 0);
  };
  const auto png = [](uint32_t width, uint32_t height) {
    const std::string header = "IHDR" + big_endian(width, height) + "\x08\0\0\0\0"s;
    const uint32_t sum = crc32(0, reinterpret_cast<const uint8_t*>(header.data()), header.size());
    return "\x89PNG\r\n\x1a\n" + big_endian(13) + header + big_endian(sum, 0) + "IDAT";
  };
  const auto gif = [](int16_t side) {
    return "GIF89a" + little_endian(side, side) + "\x80\0\0blacks,\0\0\0\0"s + little_endian(side, side) + "\0\2"s;
  };
  // A row of grey, or else of RGB, which starts where the file does.
  const auto tiff = [](int width, int channels) {
    const auto tag = [](int16_t name, int value) { return little_endian(name, int16_t{4}, 1, value); };
    return "II*\0"s + little_endian(8, int16_t{7}) + tag(256, width) + tag(257, 1) + tag(258, 8) +
           tag(262, channels == 1 ? 1 : 2) + tag(273, 8) + tag(277, channels) + tag(279, channels) +
           std::string(2'000'000, 0);
  };
  // One grey progressive block, whose table has the one code 0. Each scan sends its mean again.
  const auto jpeg = [](int scans) {
    return "\xFF\xD8\xFF\xDB\0\x43\0"s + std::string(64, 1) + "\xFF\xC2\0\x0B\x08\0\x08\0\x08\x01\x01\x11\0"s +
           "\xFF\xC4\0\x14\0\x01"s + std::string(16, 0) + repeated("\xFF\xDA\0\x08\x01\x01\0\0\0\0\x7F"s, scans) +
           "\xFF\xD9";
  };
  expect_refused(
      {{bmp(2, 2, 24), "no error"},
       {bmp(16'000, 16'000, 24), "cut off"},
       {bmp(1'000'001, 1, 24), "1000000 on a side"},
       {bmp(1, INT32_MIN, 24), "damaged"},
       {bmp(2, 2, 64), "of a rare kind"},
       {bmp(2, 2, 8).replace(10, 1, 1, char{30}), "damaged"},  // its pixels start inside its header
       {bmp(2, 2, 8).replace(10, 4, little_endian(INT32_MIN + 58)), "damaged"},
       {gif(16'000), "cut off"},
       {gif(30'000), "claims 30000x30000"},
       {tiff(1, 1), "no error"},
       {tiff(1, 2), "has 2 channels"},
       {tiff(1, 7), "has 7 channels"},
       {tiff(2'000'000, 1), "claims 2000000x1"},
       {"RIFF" + little_endian(999) + "WEBPVP8X" + little_endian(10, 0, 0, 0), "cut off"},
       {png(2'000'000'000, 1), "claims 2000000000x1 pixels"},
       {jpeg(500), "no error"},
       {jpeg(501), "more than 500 scans"},
       {replaced(jpeg(1), "\x7F", repeated("\xFF\0"s, 4)), "bad Huffman code"},
       {replaced(replaced(jpeg(1), "\xC2", "\xCA"), "\x7F", repeated("\xFF\0"s, 40)), "bad arithmetic code"}},
      [](const std::string& contents) { prepare_image(std::as_bytes(std::span(contents)), 4); });
  EXPECT_TRUE(contains(error_of([] { prepare_image({}, int64_t{1} << 40); }), "cannot be resized"));
}

TEST(Limits, ARunawayModelIsStopped) {
  const Model endless = loss_model([](const Scope& s) -> Value {
    for (Value x = s.input("inputs", {1});;) x = relu(x);
  });
  EXPECT_TRUE(contains(error_of([&] { make_plan(endless, Sgd(), open_device("cpu"), {.batch = 1}); }),
                       "relu: the graph has more than 131072 ops"));
}

}  // namespace
}  // namespace snug::testing
