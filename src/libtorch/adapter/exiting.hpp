// Using a device while the program exits. By then c10 has destroyed the exiting thread's table of current streams, and
// whatever asks for one gets garbage.
#pragma once

#include <c10/core/Device.h>

#include <functional>

namespace repro::libtorch {

/// For a Recorder that is a static: it is destroyed after this thread's variables, and before our handler of exit().
void await_threads_end();

/// To be called first in a handler of exit().
void note_that_streams_are_gone();

/// Runs what may ask for the device's current stream. Where this thread's are gone, another thread runs it, with
/// streams of its own, once the device has done all that it was given.
void with_streams(c10::Device device, const std::function<void()>& action);

}  // namespace repro::libtorch
