"""The tables behind the SQL views. They are written in the append, and outlive pruning.

An imported range starts in mid-history, so none of them may count on a row being there.
"""
