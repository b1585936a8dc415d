"""What the files of Stata, SPSS and SAS have in common. pyreadstat reads and writes them."""
