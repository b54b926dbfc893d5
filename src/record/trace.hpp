// The operator trace of this process. The tracer adds to it from any thread, and a stream takes its steps out.
#pragma once

#include <string>

#include "record/options.hpp"

namespace repro::record {

class Step;

namespace trace {

/// Where the operator that this thread is about to run is called from.
struct Origin {
  std::string module;
  std::string source;
  std::string callers;
};

/// Loads the tracer for this torch, if `repro record` has asked for a trace. Says so where there is none.
void start(std::string_view torch_version, Origin (*locate)() = nullptr) noexcept;

/// For good, as in a loader's worker or when the interpreter shuts down.
void stop() noexcept;

/// Likewise, and no later step counts as traced: the stream that took the operators has failed.
void give_up() noexcept;

/// Operators belong to this step from now on.
void set_step(std::int64_t step) noexcept;

[[nodiscard]] bool has_operators() noexcept;

/// Moves the operators of all steps up to `number` into `step`. Returns whether that step was traced.
bool move_into(Step& step, std::int64_t number);

/// Forgets what has been traced and not moved, as belonging to no stream.
void clear() noexcept;

/// Our own operators are not traced. Calls nest.
void pause() noexcept;
void resume() noexcept;

}  // namespace trace
}  // namespace repro::record
