"""Whole paths of classes (m,) for one chain: the most likely one, and a random one."""

import numpy as np

from frmpy import compiled
from frmpy.compiled.layouts import dense
from frmpy.linalg import Array
from frmpy.recursions.forward_backward import LEAST_LOG_DENSITY, ChainProbabilities


def best_path(chain: ChainProbabilities, logs: Array) -> Array:
    """Return the most likely classes, given the rows' log-densities (K, n)."""
    K, m = len(logs), len(chain.steps.rows)
    logs, path = np.maximum(logs - logs.max(0), LEAST_LOG_DENSITY), np.empty(m, np.int64)
    initial, tables = dense(np.log(chain.initial[0])), dense(np.log(chain.tables[0]))
    compiled.chains.viterbi(chain.steps, initial, tables, dense(logs), np.empty((K, m)), path)
    return path


def random_path(chain: ChainProbabilities, rng: np.random.Generator) -> Array:
    """Draw the classes."""
    path = np.empty(len(chain.steps.rows), np.int64)
    initial, tables = dense(chain.initial[0].cumsum(0)), dense(chain.tables[0].cumsum(1))
    compiled.chains.walk(chain.steps, initial, tables, rng.random(len(path)), path)
    return path
