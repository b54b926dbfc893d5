#!/usr/bin/env bash
# Installs the committed source as a user would, in an empty folder, and ends each way in a real record and diff.
#
#   ./dev run scripts/try_install.sh find-package archive fetch-content
#   scripts/try_install.sh wheel pip debian        with Debian's compiler and libraries; these download PyPI's torch
#
# TORCH names another torch for those three, such as torch==2.5.1, and PYTHON the interpreter. Where LOGS names a folder,
# each way leaves a log there, and must read all that the others have left.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=${WORK:-$(mktemp -d)}
[[ -n ${WORK:-} ]] || trap 'rm -rf "$work"' EXIT
export XDG_CACHE_HOME=$work/cache
unset PYTHONPATH

quietly() { "$@" >"$work/output" 2>&1 || { tail -n 40 "$work/output" >&2; return 1; }; }

# record_and_diff FOLDER_OF_REPRO COMMAND...
record_and_diff() {
  local bin=$1 log
  shift
  for log in a.h5 b.h5; do quietly "$bin/repro" record -o "$log" -- "$@"; done
  "$bin/repro-diff" a.h5 b.h5 | head -n 1
  [[ -n ${LOGS:-} ]] || return 0
  cp a.h5 "$LOGS/$way-${TORCH:-torch}.h5"
  for log in "$LOGS"/*.h5; do quietly "$bin/repro-diff" "$log" "$log" --ignore nothing; done
}

# consume HOW_TO_GET_REPRO CMAKE_ARGUMENT...: a project with a Recorder, gated by repro_add_check.
consume() {
  mkdir consumer
  cat >consumer/CMakeLists.txt <<TEXT
cmake_minimum_required(VERSION 3.25)
project(consumer C CXX)
find_package(Torch REQUIRED)
$1
add_executable(train "$root/examples/with_recorder.cpp")
target_link_libraries(train PRIVATE repro::recorder \${TORCH_LIBRARIES})
enable_testing()
repro_add_check(NAME repeats COMMAND train {run_dir}/own.h5)
TEXT
  shift
  quietly cmake -S consumer -B built "$@"
  quietly cmake --build built --parallel 2
  quietly ctest --test-dir built --no-tests=error --output-on-failure
}

with_torch() {
  [[ -d $work/venv ]] || {
    "${PYTHON:-python3}" -m venv "$work/venv"
    quietly "$work/venv/bin/pip" install "${TORCH:-torch}" numpy
  }
  quietly "$work/venv/bin/pip" uninstall --yes repro-audit
  export PATH=$work/venv/bin:$PATH
}

use_from_python() {
  record_and_diff "$work/venv/bin" python "$root/examples/python/train.py"
  python -c 'import repro_audit; assert repro_audit.diff("a.h5", "b.h5").identical'
  quietly repro setup
  local train="python $root/examples/python/train.py"
  repro explain --budget 5 "$train" "$train --no-onednn" >report 2>progress || true
  grep 'origin  *aten::' report || { cat progress report >&2; return 1; }
}

try() {
  case $way in
    find-package)
      quietly cmake --install "$root/build/dev" --prefix first
      mv first moved
      consume 'find_package(repro REQUIRED)' "-DCMAKE_PREFIX_PATH=$PWD/moved;$CONDA_PREFIX"
      record_and_diff moved/bin built/train own.h5
      ;;
    archive)
      quietly cpack --config "$root/build/dev/CPackConfig.cmake" -B .
      mkdir 'other place'
      tar -xf repro-audit-*.tar.gz --strip-components 1 -C 'other place'
      record_and_diff 'other place/bin' "$root/build/dev/examples/train"
      ;;
    fetch-content)
      consume "include(FetchContent)
FetchContent_Declare(repro GIT_REPOSITORY \"file://$root\" GIT_TAG $(git -C "$root" rev-parse HEAD))
FetchContent_MakeAvailable(repro)" "-DCMAKE_PREFIX_PATH=$CONDA_PREFIX" -DREPRO_WITH_PYTHON=OFF -DREPRO_WITH_CUDA=OFF
      record_and_diff built/_deps/repro-build/bin built/train own.h5
      ;;
    pip)
      with_torch
      quietly pip install "git+file://$root"
      use_from_python
      ;;
    wheel)
      with_torch
      quietly "$root/scripts/build_wheel.sh" .
      quietly pip install repro_audit-*.whl
      ldd "$work"/venv/lib/*/site-packages/repro_audit/_native*.so | grep 'repro_audit.libs/libhdf5'
      use_from_python
      ;;
    debian)
      with_torch
      local prefix
      prefix=$(python -c 'import torch; print(torch.utils.cmake_prefix_path)')
      quietly cmake -S "$root" -B own "-DCMAKE_PREFIX_PATH=$prefix" -DREPRO_WITH_TORCH=ON -DREPRO_WITH_PYTHON=OFF
      quietly cmake --build own --parallel 2
      quietly cmake --install own --prefix installed
      consume 'find_package(repro REQUIRED)' "-DCMAKE_PREFIX_PATH=$PWD/installed;$prefix"
      record_and_diff installed/bin built/train own.h5
      ;;
    *)
      echo "$way is no way to install. See the top of $0." >&2
      exit 2
      ;;
  esac
}

for way in "$@"; do
  echo "== $way"
  rm -rf "${work:?}/$way"
  mkdir "$work/$way"
  cd "$work/$way"
  try
done
