"""A future: what a deployment would buy, and what other settings would have done."""
