-- The same as `error_pattern` in Python.
(left(
    split_part(error, ' ', 1) || regexp_replace(
        substr(error, length(split_part(error, ' ', 1)) + 1) COLLATE "C", '{varying}', '{wildcard}', 'g'
    ),
    CASE WHEN length(error) < {longest} THEN 1000000 ELSE {kept} END
) || CASE WHEN length(error) < {longest} THEN '' ELSE '{wildcard}' END)
