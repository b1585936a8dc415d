from synthgate.expressions.syntax import columns_of as columns_of
