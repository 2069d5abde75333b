"""The bundle's choice of text tower."""

from torch import nn

from .graph import GraphTextEncoder
from .taxonomy import Taxonomy


def with_graph(text: nn.Module, taxonomy: Taxonomy, graph: bool = True, dropout: float = 0.25) -> nn.Module:
    """`text` under the attribute graph of `taxonomy` or, without `graph`, as it is."""
    return GraphTextEncoder(text, taxonomy.types, dropout=dropout) if graph else text
