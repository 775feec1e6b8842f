// libFuzzer's entry, for the parser that SNUG_FUZZ names. Each must end in a result or an InputError.

#include <png.h>
#include <unistd.h>
#include <zip.h>
#include <zlib.h>

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <set>

#include "snug/cli/values.h"
#include "snug/runtime/exec/tuning_cache.h"
#include "snug/runtime/ir/graph.h"
#include "snug/snug.h"
#include "snug/train/data/images/legend.h"
#include "snug/train/data/images/picture.h"
#include "snug/train/data/images/png_writer.h"
#include "snug/train/files/weights.h"

namespace snug::fuzz {
namespace {

namespace fs = std::filesystem;

// Past this many pixels only the header is read, since a valid picture can take seconds.
constexpr int64_t kMostDrawn = 1 << 18;

// A GIF's frame or a TIFF's tile can be far larger than the picture.
bool is_quick(Size2 stored, images::DecodingMemory memory) {
  return stored.height * stored.width <= kMostDrawn && memory.total() <= 32_MiB;
}

const fs::path& scratch() {
  static const fs::path folder = fs::temp_directory_path() / ("snug-fuzz-" + std::to_string(getpid()));
  return folder;
}

fs::path write(const fs::path& name, std::string_view contents) {
  std::ofstream(scratch() / name, std::ios::binary) << contents;
  return scratch() / name;
}

// An input that starts with a brace is a header, a zero byte and the data. So the header's length stays right.
fs::path write_safetensors(const std::string& input) {
  const uint64_t length = input.find('\0');
  if (!input.starts_with('{') || length == std::string::npos) return write("file", input);
  return write("file", std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + input.substr(0, length) +
                           input.substr(length + 1));
}

// Makes each chunk's checksum right, or libpng would refuse nearly every change unseen.
std::string with_checksums(std::string png) {
  for (size_t start = 8; png.starts_with("\x89PNG") && start + 12 <= png.size();) {
    auto* chunk = reinterpret_cast<uint8_t*>(&png[start]);
    const size_t length = png_get_uint_32(chunk);
    start += 12 + length;
    if (start <= png.size()) png_save_uint_32(chunk + 8 + length, crc32(0, chunk + 4, 4 + length));
  }
  return png;
}

template <typename Action>
void attempt(const Action& action) {
  try {
    action();
  } catch (const InputError&) {
    return;
  } catch (const Error& error) {
    // A well-formed file may hold numbers with which training diverges.
    const std::string text = error.what();
    if (text.find("diverged") == std::string::npos && text.find("finite") == std::string::npos) throw;
  }
}

const Device& cpu() {
  static const Device device = open_device("cpu");
  return device;
}

// The model of tests/states.
Model small_model(const Shape& input = {2, 3, 3}) {
  return classifier(input, [](const Scope& s, Value x) {
    x = relu(batch_norm(s / "bn", conv2d(s / "conv", x, {.channels = 3, .kernel = 2})));
    return linear(s / "fc", dropout(s / "drop", flatten(x), 0.25F), {.features = 2});
  });
}

const Plan& small_plan() {
  static const Plan plan = make_plan(small_model(), AdamW{.schedule = Schedule::cosine(10, 2)}, cpu(), {.batch = 4});
  return plan;
}

Trainer reader_for(const Model& model) { return {make_evaluation_plan(model, cpu(), {.batch = 4}), cpu()}; }

// A model that does nothing but take these inputs.
Model taking(const std::vector<Field>& fields) {
  return Model([=](const Scope& s) {
    ModelResult result;
    for (const Field& field : fields)
      result.losses.push_back({field.name, mean(s.input(field.name, field.sample_shape, field.dtype))});
    return result;
  });
}

void read_samples(const Data& data, const Trainer& trainer) {
  data.train->class_counts();
  data.train->working_bytes(1);
  for (const Batch& batch : Loader(data.train, trainer, {.batches = 2})) batch.at("inputs");
}

void read_samples(const Data& data) {
  static const Trainer trainer = reader_for(small_model({3, 2, 2}));
  read_samples(data, trainer);
}

// Every other input is split.
double share_for(const std::string& input) { return input.size() % 2 == 0 ? 0 : 0.4; }

// An input's last bytes, which most formats ignore, choose how it is shown.
struct Showing {
  explicit Showing(const std::string& input)
      : key(std::hash<std::string>()(input.substr(input.size() - std::min<size_t>(4, input.size())))),
        size(1 + key % 23, 1 + key % 19),
        transform{static_cast<Augment>(key % 4), static_cast<Resize>(key / 4 % 3)} {}

  uint64_t key;
  Size2 size;
  images::Transform transform;
};

void weights(const std::string& input) {
  const fs::path path = write_safetensors(input);
  const SafetensorsFile file(path);
  for (const auto& named : file.entries()) {
    std::vector<int64_t> values(element_count(named.second.shape));
    for (const DType dtype : {DType::f32, DType::i64, DType::u8})
      attempt([&] { file.read(named.second, 0, std::ssize(values), values.data(), dtype); });
  }
  read_weights_info(path);
  classes_in_weights(path, small_model());
  const Trainer trainer(small_plan(), cpu(), {.weights = path});
}

void state(const std::string& input) {
  const fs::path path = write_safetensors(input);
  static Trainer reader(small_plan(), cpu());
  reader.load_state(path);
  Trainer trainer(small_plan(), cpu());
  run_training(trainer, {synthetic(10).train, synthetic(4, 1).train},
               {.steps = reader.steps() + 1, .state = path, .log = scratch() / "log", .curve = scratch() / "curve"});
}

void tensors(const std::string& input) { read_samples(tensor_file(write_safetensors(input), {share_for(input)})); }

void tokens(const std::string& input) {
  static const Trainer trainer = reader_for(taking({{"inputs", {4}, DType::i64},
                                                    {"attention_mask", {4}, DType::i64},
                                                    {"segments", {4}, DType::i64},
                                                    {"shift_labels", {4}, DType::i64}}));
  read_samples(token_file(write_safetensors(input), {.vocabulary = 100, .split = {share_for(input)}}), trainer);
}

// The input is the annotations of "1.png" and "2.png", which are 12 pixels wide and 9 high.
void coco(const std::string& input) {
  static const Trainer trainer = reader_for(
      taking({{"inputs", {3, 32, 32}, DType::f32}, {"labels", {23}, DType::i64}, {"box_sides", {4, 23}, DType::f32}}));
  for (const char* name : {"1.png", "2.png"}) {
    images::PngWriter picture(scratch() / name, {9, 12}, images::PngWriter::Kind::classes);
    for (int row = 0; row < 9; ++row) picture.add_row(std::vector<uint8_t>(12, row));
  }
  write("instances.json", input);
  ImageOptions options{.augment = Augment::flip, .val_split = share_for(input)};
  options.labels_are_ids = input.size() % 3 == 0;
  if (input.size() % 5 == 0) options.on_bad_image = [](const std::string& /*message*/) {};
  read_samples(coco_folder(scratch(), options), trainer);
}

void config(const std::string& input) {
  write("config.json", input);
  models::DecoderOptions options = models::read_decoder_config(scratch());
  // A trace computes the table of angles, and repeats each layer.
  if (options.layers > 2 || std::max(options.head_features, options.features / options.heads) > 4096) return;
  options.tokens = 4;
  Graph graph({.samples = 2});
  models::decoder(options)(graph.root());
}

// The first byte is the length of the labels' file, and the images' follows it.
void idx(const std::string& input) {
  const size_t split = std::min<size_t>(input.size(), 1 + static_cast<uint8_t>(input[0]));
  for (const std::string part : {"train", "t10k"}) {
    write(part + "-labels-idx1-ubyte", input.substr(0, split).erase(0, 1));
    write(part + "-images-idx3-ubyte", input.substr(split));
  }
  read_samples(fashion_mnist(scratch()));
}

void cifar(const std::string& input) {
  write("data_batch_1.bin", input);
  read_samples(cifar10(scratch()));
}

void picture(const std::string& input) {
  const std::string contents = with_checksums(input);
  const InputFile file = InputFile::in_memory("picture", std::as_bytes(std::span(contents)));
  images::ByteStream stream(file);
  const images::Decoder::Header header = images::open_decoder(stream)->header();
  if (!is_quick(header.size, header.memory)) return;
  images::inspect_picture(file);
  const auto [key, size, transform] = Showing(input);
  Array array{{3, size.height, size.width}, std::vector<float>(3 * size.height * size.width)};
  images::draw_picture(file, Canvas(array), transform, key);
}

void mask(const std::string& input) {
  const fs::path path = write("mask", with_checksums(input));
  const auto [key, size, transform] = Showing(input);
  images::Mask surveyed(path);
  const images::Frame frame{surveyed.frame().stored, static_cast<int>(1 + key % 8)};
  if (!is_quick(frame.stored, surveyed.memory())) return;
  images::MaskSurvey survey;
  survey.add("mask", surveyed.survey());
  const images::Legend legend(survey, {});
  std::vector<int64_t> labels(size.height * size.width);
  images::Mask(path).draw(
      choose_view(frame, size, transform, key), [&](images::Shade shade) { return legend.class_of(shade); }, size.width,
      labels);
}

// What parses is planned with too, since its sums could overflow. That is slow, so it is done once for each magnitude.
void budget(const std::string& input) try {
  static const Device card = open_device("h100");
  static std::set<std::pair<int, int>> planned;
  const auto fresh = [](int kind, double number) { return planned.emplace(kind, std::ilogb(number) / 4).second; };
  attempt([&] { parse_bytes(input); });
  attempt([&] {
    const Budget budget = parse_budget(input);
    if (fresh(static_cast<int>(budget.kind), std::max(1e-20, static_cast<double>(budget.bytes) + budget.share)))
      make_plan(small_model(), Sgd(), card, {.batch = 4, .budget = budget});
  });
  const auto [height, width] = cli::parse_sizes(input).back();
  if (fresh(-1, static_cast<double>(height) * static_cast<double>(width)))
    make_plan(small_model({2, height, width}), Sgd(), card, {.batch = 4});
} catch (const BudgetError&) {
  return;
}

// The input is a choice, and then the contents of its file. No other choice may come back, and the cache must recover.
void cache(const std::string& input) {
  const auto stored = [] {
    std::optional<std::string> found;
    cuda::TuningCache("card").adopt("key", [&](const std::string& choice) { return (found = choice).has_value(); });
    return found;
  };
  const auto refuse = [](const std::string&) { return false; };
  cuda::TuningCache("card").publish("key", input, refuse);
  if (stored().value_or(input) != input) std::abort();
  write(fs::directory_iterator(scratch())->path(), input);
  if (stored()) return;
  cuda::TuningCache("card").publish("key", "fresh", refuse);
  if (stored() != "fresh") std::abort();
}

// An input that starts with a brace is a graph and its two indexes, with zero bytes between them. Any other is the zip.
void pt2(const std::string& input) {
  const fs::path path = input.starts_with('{') ? scratch() / "file" : write("file", input);
  if (input.starts_with('{')) {
    static const std::string zeros(4096, '\0');
    zip_t* archive = zip_open(path.c_str(), ZIP_CREATE, nullptr);
    const auto add = [&](const std::string& name, std::string_view bytes) {
      const int64_t index =
          zip_file_add(archive, name.c_str(), zip_source_buffer(archive, bytes.data(), bytes.size(), 0), 0);
      zip_set_file_compression(archive, index, ZIP_CM_STORE, 0);
    };
    std::string_view rest = input;
    for (const char* name : {"models/model.json", "data/weights/model_weights_config.json",
                             "data/constants/model_constants_config.json"}) {
      const std::string_view part = rest.substr(0, rest.find('\0'));
      add(name, part);
      rest.remove_prefix(std::min(part.size() + 1, rest.size()));
    }
    add("archive_format", "pt2");
    for (int i = 0; i < 64; ++i) {
      add("data/weights/weight_" + std::to_string(i), zeros);
      add("data/constants/tensor_" + std::to_string(i), zeros);
    }
    zip_close(archive);
  }
  import_model(path);
}

using Target = void (*)(const std::string&);

Target start() {
  const std::map<std::string, Target> targets{
      {"weights", weights}, {"state", state}, {"tensors", tensors}, {"idx", idx},     {"cifar", cifar},
      {"picture", picture}, {"mask", mask},   {"budget", budget},   {"cache", cache}, {"pt2", pt2},
      {"tokens", tokens},   {"coco", coco},   {"config", config}};
  set_thread_count(1);
  setenv("SNUG_CACHE_DIR", scratch().c_str(), 1);
  const char* name = std::getenv("SNUG_FUZZ");
  return targets.at(name ? name : "");
}

}  // namespace
}  // namespace snug::fuzz

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace snug::fuzz;
  static const Target target = start();
  std::filesystem::create_directory(scratch());
  attempt([&] { target({data, size}); });
  std::filesystem::remove_all(scratch());
  return 0;
}
