"""Solvers of the QP in `jaxsvm.problem.qp`.

A solve goes in rounds. In each, a solver proposes a point, the certificate judges it, and the plan
chooses what runs next. No solver has a stopping rule or a derivative of its own.

| Job | Modules |
|---|---|
| where a solve runs, and its loop | `driver`, `rounds`, `plan` |
| whether a point is solved | `certificate`, `tolerances`, `clearing` |
| SMO | `smo`, `smo_steps`, `violators`, and `chunking` for pairs of classes |
| shortcuts at the start of a solve | `first_round`, `few_vectors` |
| Newton's method | `newton`, `interior_point`, `active_set`, `bordered` |
| ADMM | `osqp` |
| many problems at once | `batched` on a CPU, and `vmapped` on a GPU |

To learn SMO, read `smo_steps` and then `smo`.
"""
