#include <cstdio>

// jpeglib.h needs <cstdio>, and jerror.h needs jpeglib.h.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "snug/runtime/fail.h"
#include "snug/train/data/images/decoder.h"
#include "snug/train/data/images/pages.h"

namespace snug::images {
namespace {

constexpr std::array<uint8_t, 2> kEndMarker{0xFF, JPEG_EOI};

// Packs pixels of ink to RGB in place. Adobe's programs store 255 for no ink.
void cmyk_to_rgb(uint8_t* pixels, int64_t count, bool adobe) {
  const int inversion = adobe ? 0 : 255;
  for (int64_t i = 0; i < count; ++i) {
    const int light = pixels[4 * i + 3] ^ inversion;
    for (int c = 0; c < 3; ++c) pixels[3 * i + c] = ((pixels[4 * i + c] ^ inversion) * light + 127) / 255;
  }
}

// Errors leave libjpeg's callbacks as exceptions; all that it has allocated belongs to `jpeg_`.
class JpegDecoder final : public Decoder {
 public:
  explicit JpegDecoder(ByteStream& stream) : stream_(stream) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = [](j_common_ptr jpeg) { of(jpeg).refuse(); };
    errors_.emit_message = [](j_common_ptr jpeg, int level) { of(jpeg).judge_message(level); };
    jpeg_create_decompress(&jpeg_);
    source_.init_source = source_.term_source = [](j_decompress_ptr) {};
    source_.fill_input_buffer = [](j_decompress_ptr jpeg) { return of(jpeg).refill(); };
    source_.skip_input_data = [](j_decompress_ptr jpeg, long count) { of(jpeg).skip(count); };
    source_.resync_to_restart = jpeg_resync_to_restart;
    jpeg_.src = &source_;
    progress_.progress_monitor = [](j_common_ptr jpeg) { of(jpeg).count_scans(); };
    jpeg_.progress = &progress_;
    jpeg_.mem->request_virt_barray = [](j_common_ptr jpeg, int, boolean, JDIMENSION width, JDIMENSION height,
                                        JDIMENSION) {
      return reinterpret_cast<jvirt_barray_ptr>(of(jpeg).make_coefficients(width, height));
    };
    jpeg_.mem->access_virt_barray = [](j_common_ptr, jvirt_barray_ptr rows, JDIMENSION first, JDIMENSION, boolean) {
      return reinterpret_cast<JBLOCKARRAY>(rows) + first;
    };
    jpeg_set_marker_processor(&jpeg_, JPEG_APP0 + 1, [](j_decompress_ptr jpeg) { return of(jpeg).read_exif(); });
    jpeg_read_header(&jpeg_, TRUE);
    if (jpeg_.out_color_space == JCS_UNKNOWN)
      reject("'{}' has {} channels, so it is not grey, RGB or CMYK", stream.file().name(), jpeg_.num_components);

    header_.size = {jpeg_.image_height, jpeg_.image_width};
    check_size(stream.file(), header_.size);
    header_.channels = jpeg_.num_components == 1 ? 1 : 3;
    header_.lossy = true;
    // With rarer samplings, such as 4:1:0, libjpeg-turbo 2.1 garbles or hangs when it both reduces and crops.
    if (jpeg_.max_h_samp_factor <= 2 && jpeg_.max_v_samp_factor <= 2) header_.most_reduction = 8;
    // Each component has a few rows of blocks in hand, or in a progressive file the coefficients of them all.
    for (const jpeg_component_info& component : std::span(jpeg_.comp_info, jpeg_.num_components)) {
      header_.memory.kept += 64 * (header_.size.width + 64);
      if (!jpeg_has_multiple_scans(&jpeg_)) continue;
      header_.memory.returned +=
          Bytes{sizeof(JBLOCK)} * (component.width_in_blocks + 4) * (component.height_in_blocks + 4);
    }
  }

  bool ends_well() const override { return stream_.ends_with("\xFF\xD9"); }

  void decode(int reduction, Region region, const TakeRow& take) override {
    jpeg_.scale_num = 1;
    jpeg_.scale_denom = reduction;
    jpeg_start_decompress(&jpeg_);
    // Only plain Huffman coding notices by itself that data is missing.
    if (ran_out_ && jpeg_has_multiple_scans(&jpeg_)) cut_off();

    // Colour is interpolated from the neighbours, so they are decoded too.
    constexpr int64_t kMargin = 4;
    auto left = static_cast<JDIMENSION>(std::max<int64_t>(0, region.left - kMargin));
    auto width = static_cast<JDIMENSION>(std::min<int64_t>(jpeg_.output_width, region.right + kMargin) - left);
    jpeg_crop_scanline(&jpeg_, &left, &width);
    std::vector<uint8_t> row(size_t{width} * jpeg_.output_components);
    uint8_t* pixels = &row[(region.left - left) * jpeg_.output_components];
    for (int64_t y = region.top; y < region.bottom; ++y) {
      read_row(y, row.data());
      if (jpeg_.out_color_space == JCS_CMYK) cmyk_to_rgb(pixels, region.right - region.left, jpeg_.saw_Adobe_marker);
      take(pixels);
    }

    // The rows below matter only if the file may be cut off, which must not depend on the region.
    if (ends_well()) return;
    if (region.bottom < jpeg_.output_height) read_row(jpeg_.output_height - 1, row.data());
    jpeg_finish_decompress(&jpeg_);
    if (ran_out_ && jpeg_.arith_code) cut_off();
  }

 private:
  template <typename Pointer>
  static JpegDecoder& of(Pointer jpeg) {
    return *static_cast<JpegDecoder*>(jpeg->client_data);
  }

  [[noreturn]] void cut_off() const { reject("'{}' is cut off", stream_.file().name()); }

  [[noreturn]] void refuse() {
    if (ran_out_) cut_off();
    std::array<char, JMSG_LENGTH_MAX> text{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), text.data());
    reject("cannot decode the JPEG file '{}': {}", stream_.file().name(), text.data());
  }

  // Cameras' files often draw warnings, and only those that mean lost pixels count. Spare bytes with no end marker
  // after them are the blank rest of an unfinished download.
  void judge_message(int level) {
    const int code = errors_.msg_code;
    const bool blank_rest = ran_out_ && code == JWRN_EXTRANEOUS_DATA;
    const bool bad_code = code == JWRN_HUFF_BAD_CODE || code == JWRN_ARITH_BAD_CODE;
    if (level < 0 && (code == JWRN_HIT_MARKER || code == JWRN_MUST_RESYNC || bad_code || blank_rest)) refuse();
  }

  // A scan of a few bytes can cost a pass over the whole picture. This is TurboJPEG's own limit; cameras use about 10.
  void count_scans() const {
    constexpr int kMostScans = 500;
    if (jpeg_.input_scan_number > kMostScans) reject("'{}' has more than {} scans", stream_.file().name(), kMostScans);
  }

  boolean refill() {
    std::span<const uint8_t> bytes = stream_.peek();
    stream_.skip(std::ssize(bytes));
    ran_out_ = bytes.empty();
    if (ran_out_) bytes = kEndMarker;  // a file that lacks only this is whole
    source_.next_input_byte = bytes.data();
    source_.bytes_in_buffer = bytes.size();
    return TRUE;
  }

  void skip(int64_t count) {
    const int64_t in_hand = std::clamp<int64_t>(count, 0, static_cast<int64_t>(source_.bytes_in_buffer));
    source_.next_input_byte += in_hand;
    source_.bytes_in_buffer -= in_hand;
    if (count > in_hand) stream_.skip(count - in_hand);
  }

  uint8_t next_byte() {
    if (source_.bytes_in_buffer == 0) refill();
    --source_.bytes_in_buffer;
    return *source_.next_input_byte++;
  }

  // Saving these segments would also keep XMP, which can be megabytes.
  boolean read_exif() {
    const int high = next_byte();
    std::vector<uint8_t> segment(std::max(0, (high << 8 | next_byte()) - 2));
    for (uint8_t& byte : segment) byte = next_byte();
    if (header_.orientation == 1) header_.orientation = exif_orientation(segment);
    return TRUE;
  }

  // A progressive file's blocks of one component, and after them the pointers to their rows.
  JBLOCKARRAY make_coefficients(size_t width, size_t height) {
    const Pages& pages = coefficients_.emplace_back(make_pages(height * (width * sizeof(JBLOCK) + sizeof(JBLOCKROW))));
    auto* blocks = reinterpret_cast<JBLOCKROW>(pages.get());
    auto* rows = reinterpret_cast<JBLOCKARRAY>(blocks + height * width);
    for (size_t y = 0; y < height; ++y) rows[y] = blocks + y * width;
    return rows;
  }

  void read_row(int64_t y, uint8_t* target) {
    if (y > jpeg_.output_scanline) jpeg_skip_scanlines(&jpeg_, y - jpeg_.output_scanline);
    jpeg_read_scanlines(&jpeg_, &target, 1);
  }

  ByteStream& stream_;
  bool ran_out_ = false;
  std::vector<Pages> coefficients_;
  jpeg_error_mgr errors_{};
  jpeg_source_mgr source_{};
  jpeg_progress_mgr progress_{};
  jpeg_decompress_struct jpeg_{};
  std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner_{&jpeg_, jpeg_destroy_decompress};
};

}  // namespace

std::unique_ptr<Decoder> open_jpeg(ByteStream& stream) { return std::make_unique<JpegDecoder>(stream); }

}  // namespace snug::images
