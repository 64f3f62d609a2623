// The library's failures, as exceptions that PyTorch turns into Python's.
#pragma once

#include <c10/util/Exception.h>
#include <vrampool/vrampool.h>

#include "python_error.hpp"

// From Python's stable ABI. The adapter is built where Python's headers may be missing.
extern "C" {
extern PyObject* PyExc_RuntimeError;  // NOLINT(readability-identifier-naming)
int PyErr_CheckSignals();             // NOLINT(readability-identifier-naming)
PyObject* PyErr_Occurred();           // NOLINT(readability-identifier-naming)
void PyErr_Clear();                   // NOLINT(readability-identifier-naming)
}

namespace vrampool::adapter {

// Ctrl-C has ended a wait. As a RuntimeError, this would miss `except KeyboardInterrupt`, and the
// real one would then strike in the middle of the script's clean-up.
struct Interrupted final : torch::PyTorchError {
  explicit Interrupted(const char* message) { msg = message; }

  // Called with the GIL, on the thread that called PyTorch, even if backward() waited on another.
  PyObject* python_type() override {
    if (PyErr_CheckSignals() == 0) return PyExc_RuntimeError;
    PyObject* raised_by_handler = PyErr_Occurred();
    PyErr_Clear();
    return raised_by_handler;
  }
};

[[noreturn]] inline void throw_failure(vrampool_status status, const char* message) {
  if (status == VRAMPOOL_ERROR_INTERRUPTED) throw Interrupted{message};
  C10_THROW_ERROR(Error, message);
}

inline void require(vrampool_status status) {
  if (status != VRAMPOOL_OK) [[unlikely]] {
    throw_failure(status, vrampool_last_error());
  }
}

}  // namespace vrampool::adapter
