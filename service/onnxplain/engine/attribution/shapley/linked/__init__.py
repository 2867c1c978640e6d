"""Shapley values through a link: of g(h₁ … hₖ), where each h is a sum of trees or terms."""
