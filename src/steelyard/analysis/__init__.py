"""From a record to an answer: reports, slices, intervals and paired comparisons."""
