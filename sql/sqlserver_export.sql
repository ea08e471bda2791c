-- Exports the changes to one capture instance after a watermark, for `format = "sqlserver"`.
--
--   sqlcmd -b -d shop -i sqlserver_export.sql -y 0 -f 65001 -o changes.json.tmp \
--       -v Instance=dbo_orders After=0x0000002A00000F100003 UpTo=0x0000002A00000F500001
--
-- UpTo is `SELECT sys.fn_cdc_get_max_lsn()`, read just before. Once the file is in place, keep it as
-- the next After. The first After is the highest LSN read before the table's full export.
-- Rows are JSON because sqlcmd quotes nothing, so a comma or a newline in a value would break a CSV.
SET NOCOUNT ON;

DECLARE @after binary(10) = $(After), @up_to binary(10) = $(UpTo);
DECLARE @oldest binary(10) = sys.fn_cdc_get_min_lsn(N'$(Instance)');

IF @oldest = 0x00000000000000000000
    THROW 50000, 'There is no such capture instance, or this login may not read it.', 1;

SELECT (
    SELECT c.*, sys.fn_cdc_map_lsn_to_time(c.[__$start_lsn]) AS [__$commit_time]
    FOR JSON PATH, WITHOUT_ARRAY_WRAPPER, INCLUDE_NULL_VALUES
)
FROM cdc.[$(Instance)_CT] AS c
WHERE c.[__$start_lsn] > @after AND c.[__$start_lsn] <= @up_to AND c.[__$operation] <> 3;

-- Clean-up moves the low mark before it deletes, so checking last also covers one that ran meanwhile.
IF sys.fn_cdc_increment_lsn(@after) < sys.fn_cdc_get_min_lsn(N'$(Instance)')
    THROW 50000, 'Clean-up has passed the watermark, so changes are lost. Export the whole table again.', 1;
