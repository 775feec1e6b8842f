#include "snug/runtime/fail.h"
#include "snug/runtime/ranks/transport.h"

#ifdef SNUG_MPI_LIBRARY
#include <dlfcn.h>
#include <mpi.h>

#include <array>
#include <filesystem>
#include <numeric>

namespace snug {
namespace {

// From the whole process, not the library: an application that links MPI holds the copies of its objects that count.
void* find_in_mpi(const char* name) {
  static const bool opened =
      dlopen(SNUG_MPI_LIBRARY, RTLD_LAZY | RTLD_GLOBAL) ||
      dlopen(std::filesystem::path(SNUG_MPI_LIBRARY).filename().c_str(), RTLD_LAZY | RTLD_GLOBAL);
  void* symbol = opened ? dlsym(RTLD_DEFAULT, name) : nullptr;
  if (!symbol)
    reject("mpirun and srun need the MPI that snug was built with, {}; install it (openmpi-bin on Debian)",
           SNUG_MPI_LIBRARY);
  return symbol;
}

#define SNUG_MPI(function) reinterpret_cast<decltype(&(function))>(find_in_mpi(#function))

#ifdef OPEN_MPI  // whose handles are the addresses of objects in the library
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, object) static_cast<type>(find_in_mpi(#object))
#endif

void require(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  SNUG_MPI(MPI_Error_string)(status, text.data(), &length);
  fail("MPI failed, perhaps as a rank is gone: {}", text.data());
}

template <typename Function, typename... Args>
int ask(Function function, Args... args) {
  int answer = 0;
  require(function(args..., &answer));
  return answer;
}

class MpiTransport final : public Transport {
 public:
  MpiTransport(MPI_Comm ranks, bool owns_mpi)
      : Transport(ask(SNUG_MPI(MPI_Comm_rank), ranks), ask(SNUG_MPI(MPI_Comm_size), ranks)),
        ranks_(ranks),
        owns_mpi_(owns_mpi) {}

  std::vector<std::string> all_gather(std::string_view mine, const Patience& patience) override {
    const int length = static_cast<int>(mine.size());
    std::vector<int> lengths(size);
    complete(patience, SNUG_MPI(MPI_Iallgather), &length, 1, MPI_INT, lengths.data(), 1, MPI_INT);
    std::vector<int> starts(size + 1);
    std::partial_sum(lengths.begin(), lengths.end(), starts.begin() + 1);
    std::string all(starts.back(), '\0');
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): `length` is its size
    complete(patience, SNUG_MPI(MPI_Iallgatherv), mine.data(), length, MPI_BYTE, all.data(), lengths.data(),
             starts.data(), MPI_BYTE);
    std::vector<std::string> messages(size);
    for (int other = 0; other < size; ++other) messages[other] = all.substr(starts[other], lengths[other]);
    return messages;
  }

  void sum(std::span<float> values, int root, const Patience& patience) override {
    const int count = static_cast<int>(values.size());
    if (root == kEveryRank)
      return complete(patience, SNUG_MPI(MPI_Iallreduce), MPI_IN_PLACE, values.data(), count, MPI_FLOAT, MPI_SUM);
    complete(patience, SNUG_MPI(MPI_Ireduce), root == rank ? MPI_IN_PLACE : values.data(),
             root == rank ? values.data() : nullptr, count, MPI_FLOAT, MPI_SUM, root);
  }

  void broadcast(std::span<std::byte> bytes, int root, const Patience& patience) override {
    complete(patience, SNUG_MPI(MPI_Ibcast), bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, root);
  }

  bool allows_threads() const override { return ask(SNUG_MPI(MPI_Query_thread)) >= MPI_THREAD_SERIALIZED; }
  bool is_open() const override { return owns_mpi_ && ask(SNUG_MPI(MPI_Finalized)) == 0; }
  void close() override { SNUG_MPI(MPI_Finalize)(); }

 private:
  // MPI's own waiting knows no timeout, and spins on a core that another rank may need.
  template <typename Start, typename... Args>
  void complete(const Patience& patience, Start start, Args... args) {
    static const auto test = SNUG_MPI(MPI_Test);
    const auto since = std::chrono::steady_clock::now();
    MPI_Request request{};
    require(start(args..., ranks_, &request));
    for (int done = 0;; back_off(since)) {
      require(test(&request, &done, MPI_STATUS_IGNORE));
      if (done != 0) return;
      patience();
    }
  }

  MPI_Comm ranks_;
  bool owns_mpi_;
};

}  // namespace

std::unique_ptr<Transport> open_mpi_transport() {
  const bool owns_mpi = ask(SNUG_MPI(MPI_Initialized)) == 0;
  if (owns_mpi) ask(SNUG_MPI(MPI_Init_thread), nullptr, nullptr, MPI_THREAD_SERIALIZED);
  // A communicator of our own, so that the application's messages and error handler are left alone.
  MPI_Comm ranks{};
  require(SNUG_MPI(MPI_Comm_dup)(MPI_COMM_WORLD, &ranks));
  require(SNUG_MPI(MPI_Comm_set_errhandler)(ranks, MPI_ERRORS_RETURN));
  return std::make_unique<MpiTransport>(ranks, owns_mpi);
}

}  // namespace snug
#else
std::unique_ptr<snug::Transport> snug::open_mpi_transport() {
  reject(
      "mpirun and srun need MPI, and snug was built without it; install it (libopenmpi-dev on Debian) and build again");
}
#endif
