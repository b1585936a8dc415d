"""The spec: public declarations about a table, and the policy that its release must meet."""

from synthgate.spec.document import Spec, SpecLike, load_spec

__all__ = ["Spec", "SpecLike", "load_spec"]
