#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "digest/digest.hpp"
#include "log/writer.hpp"
#include "record/devices.hpp"
#include "record/generator.hpp"
#include "record/options.hpp"
#include "record/selection.hpp"
#include "record/slot.hpp"
#include "record/tensor.hpp"

namespace repro::record {

/// A tensor that has been hashed, and can be added to a step later.
struct Measured {
  Channel channel;
  Role role;
  std::string name;
  std::string dtype{};
  std::string shape{};
  std::string layout{};
  digest::Summary summary{};
  std::uint64_t members = 0;
  std::optional<std::string> problem{};     // why it could not be read
  std::optional<Devices::Ticket> ticket{};  // where the summary is yet to come from a device
  bool sketch_shows_data = false;           // and so is not stored
  log::Marks marks = 0;
  std::optional<log::SketchRow> in_place{};  // of a shard

  /// Waits for a device that is still hashing it.
  [[nodiscard]] const digest::Summary& result() const { return ticket ? ticket->summary() : summary; }
  /// Likewise. Nothing unless it has one element.
  [[nodiscard]] std::optional<double> number() const;
};

/// One traced operator.
struct Operator {
  struct Value {
    std::string dtype;
    std::string shape;
    std::optional<digest::Summary> summary{};  // nothing where it is not initialised, or cannot be read
    bool unreadable = false;
    std::int64_t non_finite = 0;
    std::int64_t first_non_finite = 0;  // in logical order: the first NaN, or with none the first infinity
    bool has_nan = false;
  };

  std::string name;
  std::string arguments{};
  std::string node{};  // in a backward pass
  std::string module{};
  std::string source{};
  std::string callers{};                  // of one that draws, a line each
  std::optional<std::int64_t> forward{};  // which of the step's operators this is the backward of
  std::uint64_t generator = 0;            // the state that it drew from, if it drew
  std::vector<Value> inputs{};
  std::vector<Value> outputs{};
};

class Step;

/// What a stream remembers from step to step.
struct History {
  struct SeenGenerator {
    std::uint64_t first = 0;
    std::uint64_t last_stored = 0;
    bool drawn = false;
  };

  std::uint64_t log_id = 0;  // no other in this process has the same
  Options options;
  Selection selection;
  log::Writer writer;
  std::int64_t steps = 0;
  std::size_t last_waiting = 0;  // how many entries, in the last step that had any
  bool defers = false;           // once a device hashes, all entries wait for it, so that they keep their order
  std::function<void(const Step&)> settle_those_before;      // since what a step records depends on those before it
  std::unordered_map<std::uint64_t, std::uint64_t> weights;  // each one's latest term, by the hash of its name; else 0
  std::uint64_t weights_sum = 0;
  std::int64_t bytes_placed = 0;                              // of whole tensors, for the sake of their shards
  std::unordered_map<std::uint64_t, std::uint64_t> buffers;   // each one's latest digest, likewise
  std::unordered_map<std::uint64_t, std::uint64_t> kept;      // likewise, for kept state
  std::unordered_map<std::uint64_t, std::string> late_names;  // of the slots on a device, likewise: a slot may go first
  std::map<std::string, SeenGenerator, std::less<>> generators;
  std::map<std::string, std::string, std::less<>> environment;
};

/// The entries of one step, in the order that they are given.
class Step {
 public:
  /// Gives a step's entries these marks too, for as long as it lives.
  class Marked {
   public:
    Marked(Step& step, log::Marks more) : step_(&step), before_(std::exchange(step.marks, step.marks | more)) {}
    Marked(const Marked&) = delete;
    Marked& operator=(const Marked&) = delete;
    ~Marked() { step_->marks = before_; }

   private:
    Step* step_;
    log::Marks before_;
  };

  explicit Step(History& history) : history_(&history) {}

  void tensor(Channel channel, std::string_view name, const Tensor& tensor, Role role = Role::compared);
  /// The same entries, in a fraction of the time. Ask `takes` first.
  void tensor(Slot& slot, const Contiguous& tensor, Role role);
  /// Returns false where it must be given as a `Tensor` instead. Its memory must last until the next launch.
  bool tensor(Slot& slot, const OnDevice& tensor, Role role);
  bool takes(Channel channel, std::string_view name) { return history_->selection.takes(channel, name); }
  /// Hashes it as it is now, without waiting for a device.
  Measured measure(Channel channel, std::string_view name, const Tensor& tensor, Role role);
  void add(const Measured& tensor);
  void real(Channel channel, std::string_view name, double value, Role role = Role::compared);
  void integer(Channel channel, std::string_view name, std::int64_t value, Role role = Role::compared);
  void boolean(Channel channel, std::string_view name, bool value, Role role = Role::compared);
  void text(Channel channel, std::string_view name, std::string_view value, Role role = Role::compared);
  /// Text that the program did not hand over. Unless it is harmless, only its digest is kept.
  void seen_text(Channel channel, std::string_view name, std::string_view value);
  void bytes(Channel channel, std::string_view name, std::span<const std::byte> value);
  /// Only a hash of it, and not even its length.
  void hash(Channel channel, std::string_view name, std::string_view value);
  void generator(std::string_view name, const Generator& generator, Role role = Role::compared);
  /// Says that a value exists and could not be read. The run can then not be shown identical.
  void unhashed(Channel channel, std::string_view name, std::string_view reason);
  void traced(const Operator& call);
  /// What follows belongs to this call.
  void call(log::CallKind kind, std::uint64_t number, std::string_view module);
  /// Says that kept state is not followed any more, so that its last value stands no longer.
  void leave(Channel channel, std::string_view name);
  /// Recorded only where it is new or has changed.
  void environment(std::string_view key, std::string_view value);

  [[nodiscard]] bool has(Channel channel) const { return given_ & (1U << static_cast<unsigned>(channel)); }

  /// What is being hashed on a GPU.
  Devices& devices() { return devices_; }
  /// Waits for that, and adds the entries that have waited with it.
  void settle();

  /// Closes the step's sketches, and hands it over to be committed.
  log::Draft& seal();

  log::Marks marks = 0;  // of the entries that are added now

 private:
  // A program that never updates must not grow without bound. Further entries are folded into one for each channel.
  static constexpr std::size_t most_entries = 1 << 19;
  static constexpr std::size_t longest_text = 4096;

  struct Overflow {
    std::uint64_t digest = 0;
    bool unhashed = false;
  };

  /// A channel's totals of its shards.
  struct Shards {
    log::SketchRow as_they_are{};
    std::optional<log::SketchRow> in_place = log::SketchRow();  // nothing once one lacks that
  };

  /// An entry that holds its own text.
  struct Waiting {
    log::Key key;
    std::array<std::string, 5> texts;
    std::uint64_t value;
  };

  /// Of a slot's tensor on a device.
  struct Awaited {
    SlotKey key;
    Devices::Place place;
  };

  /// Nearly all are of slots, so the others are kept out of line.
  using Late = std::variant<Awaited, std::pair<log::Writer::StoredKey, std::uint64_t>, std::shared_ptr<const Waiting>,
                            std::shared_ptr<const Measured>>;

  [[nodiscard]] log::Key make_key(Channel channel, log::Kind kind, std::string_view name, Role role) const;
  /// Whether numbers and texts in this channel are mere arguments.
  [[nodiscard]] log::Marks plain_marks(Channel channel) const;
  /// Whether a weight, or kept state, has a value that is to be recorded.
  bool is_news(const Measured& tensor);
  void note_given(Channel channel) {
    given_ |= marks & log::mark::apart && log::is_bulky(channel) ? 0 : 1U << static_cast<unsigned>(channel);
  }
  Measured describe(Channel channel, std::string_view name, const Tensor& tensor, Role role, digest::Extras& extras);
  void wait(Late entry);
  /// Hands it to a device, or else hashes it on the host.
  void start_hashing(const Tensor& tensor, const digest::Extras& extras, Measured& measured);
  /// `name` is called only where the entry is unusual.
  template <typename Name>
  void add(const SlotKey& key, Name name, const digest::Summary& summary, const digest::PlainArithmetic& guard);
  void add(const Awaited& tensor, const digest::PlainArithmetic& guard);
  void add(const log::Key& key, std::uint64_t value);
  void store(const log::Key& key, std::uint64_t value);
  void scalar(Channel channel, std::string_view name, const digest::DType& dtype, std::uint64_t bits, Role role);
  [[nodiscard]] bool is_described(const Slot& slot, const digest::DType* dtype, digest::Shape shape, Role role) const;
  void describe(Slot& slot, const Contiguous& tensor, std::string_view layout, Role role);
  void add_sketch(Channel channel, Role role, std::uint64_t name_hash, std::uint64_t members,
                  const digest::Summary& summary, const digest::PlainArithmetic& guard,
                  const Measured* shard = nullptr);
  std::optional<log::SketchRow> sketch_in_place(const Tensor& shard, std::uint64_t sketch_key);
  bool note_weight(std::uint64_t& last_term, std::uint64_t name_hash, std::uint64_t digest);

  History* history_;
  log::Draft draft_;
  std::uint32_t given_ = 0;
  Devices devices_;
  std::vector<Late> waiting_;
  std::array<log::SketchRow, log::compared_channels> totals_{};
  std::array<log::SketchRow, 3> other_totals_{};  // resting buffers, kept weights, and kept buffers
  std::map<std::uint32_t, Shards> shards_;        // by channel
  std::array<Overflow, log::compared_channels> overflow_{};
  std::unordered_map<std::uint64_t, std::uint32_t> repeats_;
};

}  // namespace repro::record
