#pragma once

namespace repro::attach {

/// Without this call, a process that has imported torch leaves a note that it was not recorded.
void note_python_is_attached();

/// Its calls into LibTorch are then the Python package's to see.
bool runs_python();

}  // namespace repro::attach
