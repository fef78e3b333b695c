# One expression on each line. Each must give what the real jq gives, and none may be refused.

# Syntax
2 * 7 % 4, 8 / -2 / 2, 1 - 2 - 3, -4 % 2, 1 + 2 as $x | $x * 10
{} | .a = null // 3
{} | .a //= 1 | .b |= 2 | .a += 1, .a -= 1, .a *= 3, .a /= 4, .a %= 1
{"a b": 1, if: 2} | ."a b", .["a b"], .if, {"a b", if}, {@base64 "k\(1)": 1}, .x."y"?, .x.["y"]
"a" as $k | {$k, $k: 1, "\($k)b": 2, ($k + "c"): -3, d: 1 | -., }
{a: {b: 2, k: "b"}, c: [1]} as {a: {(.k): $y}, $c: [$first, $none]} | [$y, $c, $first, $none]
"\ud83d\ude00 \u00e9 \/ \b\f\n\r\t \u007f \u0001 \udc00" | ., tojson, length, utf8bytelength, explode
def f: def g: 3; g * 2; def h(a; $b): a + $b + b; def length: 7; f, h(1; 2), length, ([[]] | map(length))
def factorial: if . <= 1 then 1 else . * (. - 1 | factorial) end; 10 | factorial
[label $out | 1, 2, break $out, 3], [label $out | (1, break $out)?, 3]
try error(null) catch ., try error({a: 1}) catch .a, (try error("x") // 1)
[foreach (1, 2, 3) as $x (0; select($x != 2) | . + $x)], reduce empty as $x (1; 2), reduce (1, 2) as $x (0; empty)
[foreach ([1, 2], [3, 4]) as [$a, $b] (10; . + $a; [., $b])]

# Loops
1 | until(. > 100; . * 2), [while(. < 20; . * 3)], [recurse(. + 1; . < 4)], [limit(3; recurse(. * 2))]
[1, [2, {a: 3}]] | [recurse], [recurse(arrays[])], [..], [paths], [paths(type == "number")]
first(range(infinite) | select(. == 5) | . + 1), [range(0; 1; 0.3)], [range(3; 0; -1)], [range(1.0; 3)]
0 | until(. == 50000; . + 1)
reduce range(5000) as $i ({}; .["k\($i)"] = $i) | length
now > 1700000000

# Numbers
1e2, 1.10, 0.0000001, 0.000001, 1.0e7, 100e-2, 0e5, -0, 0.00, .5, 5., 007, 1e1000, 0.10000000000000000000001 | tostring
1e15, 1e16, 1.5e17, 1e-4, 1e-5, 1.234e-5, 12e15, 1e100, 1.5e300, 0.1 + 0.2, 1 / 3, 5e-324 | . * 1 | tostring
12.5 * 100, 1000.0 * 2, 0 * -1, infinite, -infinite, nan, 1e308 * 10 | "\(.)"
5 % -3, -5 % 3, 5 % nan, 1e30 % 7, 1234.5 % 10, (0.5 as $half | 5 % $half)
1.0 == 1, 1.10 == 1.1, 100000000000000000001 > 100000000000000000000, nan == nan, nan < 1, ([3, nan, 1] | sort)
(" 12 ", "007", "+5", ".5", "5.", "nan", "NaN", "Infinity", "-inf", "0x10", "1e3", "", "1 2", "null", "1,2", "1_0", "12 Main St", "555-1234", "1e", "-", "１") | [tonumber?]
("[01, nan]", "{\"a\":1,\"a\":2}", "[1,]", "{\"a\"}", "{1:2}", "'a'", "\"\\ud83d\"", "\"\\x\"", "\"\t\"", "tru", " true ", "[1 2]", "[1]]", "[,1]", "1.10") | [fromjson?]
2.5, -2.5, 3.5, -0.4 | round, rint, floor, ceil, trunc, abs, length

# Paths
[1, 2, 3] | .[1.7], .[-1.2], .[nan], .[1.2:2.2], .[-1.5:], .[:-1.5], .[nan:], .[-9:9], .[2:1], .[[2]]
[1, 2, 3, 4] | del(.[0], .[2]), del(.[-1], .[3]), del(.[-9]), del(.[1:3], .[0]), (.[] |= select(. % 2 == 0)), .[6] = 0
"é😀c" | .[:2], .[1:], .[1:-1]
{a: 1, b: 2, c: 3} | del(.a) | .a = 0 | ., [.[]], keys_unsorted, to_entries, {c: 0} + ., . * {b: {x: 1}}
null | .a.b = 1, setpath(["a", 1, "b"]; 1), (.a, .b) = 0, .[1:] = [1], .a[:5], .a += 1
[{a: 1}, {a: 2}] | (.[] | select(.a > 1) | .b) = 5, map_values(.a), INDEX(.a), (.. | numbers) |= tostring
"a_key_of_more_than_thirty_characters" as $key | try (1 | .[$key]) catch ., try ("aéééééééééé" + 1) catch .

# Text
"abc" * (0, 0.5, 1.5, -1, 2, nan), "a, b" / ", ", "" / ",", "aé" / ""
"<'&\"> é~*!()\u0000" | @html, @uri, @sh, @json, @text, @base64, (@base64 | @base64d), @uri "?q=\(.)&"
[nan, 1.0, "a\u0000\t\\\"\n", true, null] | @csv, @tsv, @sh, join(",")
("YQ", "YQ=a", "Y", "Y Q", "YR", "-_8=", "w6k=") | try @base64d catch .
[65, -1, 1114112, 55296, 65.7, 128512] | implode
"Müller ÅS" | ascii_downcase, ascii_upcase, ltrimstr("Mü"), rtrimstr("ÅS"), contains("ü"), split("ü")

# Regular expressions
"Müller Øst_9 ٣" | gsub("\\W"; ""), gsub("\\D"; ""), [scan("[[:alpha:]]+")], [scan("\\p{Lu}")], test("øST"; "i"), [match("\\b\\w"; "g").offset]
"abc" | [match("", "b*"; "g")], gsub("", "^", "$", "b*"; "-"), [splits("")], [match("(?=c)"; "g").offset]
"ab" | match("(?<x>z)?()(a)"), match("(z)?()"), [scan("(a)(z)?(b)")], capture("(?<x>a)(?<y>z)?"), match(["A", "i"])
"abab" | [gsub("(?<x>a)"; "1", "2")], [sub("a"; empty)], [gsub("(?<x>.)"; if .x == "a" then "1", "2" else .x end)]
"a\nb" | test("a.b"; null, "s", "p", "x", "n", "l"), test("^b"), test("a$"), test("(?m)^b"), test("b\\z")
"aXbX" | test("(.)b\\1"), test("(?<=a)X"), test("(?i)x"), test("\\h"), test("a # note"; "x"), match("a|aX"; "l").string
"a, b,c" | split(", *"; null), [splits(",")], sub("(?<first>\\w)"; "\(.first | ascii_upcase)\\1")
"a" | try test("(") catch ., try test("a"; "q") catch ., try test("[b-a]") catch ., try test("\\p{Nope}") catch .

("éa", "Müller 😀 Øst") | gsub(""; "-"), [match("x*"; "g").offset], gsub("\\s*"; ""), [splits(" *")]

# Times
0, 1709210096, 1735689600, 951825599, -86401, 4102444800 | gmtime, localtime, (gmtime | mktime), todate, (todate | fromdate)
1.5, -1.5, 1709210096.25 | gmtime, strftime("%T"), strflocaltime("%F %T")
1704067200, 1735603200, 1609502400, 1709247599 | strftime("%a %A %b %B %c %C %d %D %e %F %G %h %H %I %j %k %l %m %M %n %p %P %r %R %s %S %t %T %u %U %V %w %W %x %X %y %Y %z %Z %% %-d %_m %0e %^b é")
[2020, 1, 31, 0, 0, 0, 0, 0], [2020, 14, -3, 25, 61, 61.5, 0, 0] | mktime
[2020, 1, 31, 0, 0, 0, 0, 0] | strftime("%F %a %j"), todate
("2020-02-31", "2020-2-3", "2020-02-03 x", "2020-02-03x", " 2020- 2- 3", "2020-13-01", "2020-01-32", "20200-01-01", "", "0099-01-01") | try strptime("%Y-%m-%d") catch .
("10:20" | strptime("%H:%M") | ., strftime("%H.%M")), ("2020-03" | strptime("%Y-%m") | ., mktime), ("20260301" | strptime("%Y%m%d"))
("Z", "+01", "+0130", "-01:30", "+1", "+0160", "+01:", " +0100", "UTC") | "2020-02-03T04:05:06\(.)" | try (strptime("%FT%T%z") | ., mktime) catch .
("mon, 3 FEBRUARY 69 12:05 am UTC", "Friday, 03 Feb 68 01:05 PM CET") | strptime("%a, %d %b %y %I:%M %p %Z")
("3/1/2026" | strptime("%-m/%-d/%Y")), ("5 100%" | strptime("%d 100%%")), ("Tue" | strptime("%a")), ("03/01/26" | strptime("%D"))
("2026-03-01", "2026-03-01T09:30:00", "2026-02-31T23:59:60Z", "2026-03-01T09:30:00Z ") | try fromdate catch .

# As in jq 1.8, which counts characters where jq 1.7 counts bytes, and has more functions.
"Müller, Jürgen" | index(","), rindex("r"), indices("ü"), .[:index(",")]

"\u00a0 é\u2003\n" | trim, ltrim, rtrim
