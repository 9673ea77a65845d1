/* The baseline of analyze: requests, retries and a latency quantile for each pool and second.
   Splitting at quotes is several times as fast as a regular expression. */
WITH seconds AS (
  SELECT split_part(column06, ' ', 3) AS pool, split_part(column00, '[', 2) AS second, count(*) AS requests,
    sum(strlen(column07) - strlen(replace(column07, ',', ''))) AS retries,
    quantile_cont(try_cast(substr(split_part(column06, ' ', 4), 4) AS DOUBLE), 0.95) AS p95
  FROM read_csv('$LOG', delim = '"', quote = '', escape = '', header = false, all_varchar = true)
  GROUP BY ALL
)
SELECT sum(requests), sum(retries), max(p95) FROM seconds;
